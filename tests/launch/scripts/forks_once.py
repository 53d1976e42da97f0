"""A process that is no rank reports, and so does its forked child."""

import multiprocessing

from helpers import launched_jobs

launched_jobs.report()
child = multiprocessing.get_context("fork").Process(target=launched_jobs.report)
child.start(), child.join()
