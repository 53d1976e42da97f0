"""Slabs: the reused blocks of shared memory in which batches cross."""
