"""Prints the role that usage() gives this process, before and after it joins a gloo group of one."""

import os
import sys

import torch.distributed as distributed

import onecopy


def role():
    return next(process.role for process in onecopy.usage().processes if process.pid == os.getpid())


os.environ["GLOO_SOCKET_IFNAME"] = "lo"
print(role())
distributed.init_process_group("gloo", f"file://{sys.argv[1]}", rank=0, world_size=1)
print(role())
distributed.destroy_process_group()
