"""Prints the roles that rank 1 sees."""

import torch.distributed as dist

import onecopy

dist.init_process_group("gloo")
if dist.get_rank() == 1:
    print(*(process.role for process in onecopy.usage().processes))
dist.barrier()
dist.destroy_process_group()
