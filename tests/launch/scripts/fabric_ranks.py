"""Two ranks that Lightning's Fabric forks."""

import lightning

from helpers import launched_jobs


def rank(fabric):
    launched_jobs.report(), launched_jobs.wait_for(2)


if __name__ == "__main__":
    lightning.Fabric(accelerator="cpu", devices=2, strategy="ddp_fork").launch(rank)
