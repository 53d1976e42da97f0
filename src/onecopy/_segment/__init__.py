"""Shared memory: creating it, mapping it and handing it to other processes."""
