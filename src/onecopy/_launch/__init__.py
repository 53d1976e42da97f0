"""Which job, node and rank a process is, under any launcher."""
