"""One of two ranks that Accelerate has to recognise."""

import accelerate

from helpers import launched_jobs

accelerator = accelerate.Accelerator(cpu=True)
assert accelerator.num_processes == 2
launched_jobs.report(), launched_jobs.wait_for(2)
