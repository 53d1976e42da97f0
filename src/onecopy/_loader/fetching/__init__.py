"""Makes a batch from its indices: gathered where that is provably the same, and else collated natively."""
