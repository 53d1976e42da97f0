"""Ring, its snapshots and its refills."""
