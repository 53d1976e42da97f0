"""One of three ranks whose builds depend on the config.yaml beside this script."""

import hydra

from helpers import launched_jobs


@hydra.main(".", "config", version_base="1.3")
def main(cfg):
    launched_jobs.report(cfg.data, lambda: cfg.size)
    launched_jobs.wait_for(3)


main()
