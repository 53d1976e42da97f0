"""NumPy arrays and torch tensors: their bytes, their dtypes and the memory that they lie in."""
