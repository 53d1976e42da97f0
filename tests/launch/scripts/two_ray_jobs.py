"""A Ray job with two workers, which runs itself as a second job with one."""

import subprocess
import sys
import tempfile

import ray

from helpers import launched_jobs


@ray.remote(num_cpus=0)
class Worker:
    def work(self):
        launched_jobs.report()


def work(count):
    workers = [Worker.remote() for _ in range(count)]
    ray.get([worker.work.remote() for worker in workers])
    return workers


if sys.argv[1:]:
    ray.init(sys.argv[1], _node_ip_address="127.0.0.1")
    work(1)
else:
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        ray.init(
            "local",
            num_cpus=2,
            include_dashboard=False,
            _node_ip_address="127.0.0.1",
            object_store_memory=100 << 20,
            _temp_dir=folder,
        )
        workers = work(2)
        address = ray.get_runtime_context().gcs_address
        subprocess.run([sys.executable, "train.py", address], check=True)
        ray.shutdown()
