"""Two ranks of Ray Train, on a local cluster."""

import os
import tempfile

import ray
import ray.train
import ray.train.torch

from helpers import launched_jobs


def rank():
    launched_jobs.report(), launched_jobs.wait_for(2)


with tempfile.TemporaryDirectory(dir="/tmp") as folder:
    ray.init(
        "local",
        num_cpus=4,
        include_dashboard=False,
        _node_ip_address="127.0.0.1",
        object_store_memory=100 << 20,
        _temp_dir=folder,
    )
    ray.train.torch.TorchTrainer(
        rank,
        scaling_config=ray.train.ScalingConfig(num_workers=2),
        run_config=ray.train.RunConfig(storage_path=os.path.abspath("results")),
    ).fit()
    ray.shutdown()
