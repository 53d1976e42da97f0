"""Two ranks from Accelerate's notebook launcher."""

import accelerate

from helpers import launched_jobs


def rank():
    launched_jobs.report(), launched_jobs.wait_for(2)


accelerate.notebook_launcher(rank, num_processes=2, master_addr="127.0.0.1")
