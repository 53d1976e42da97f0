"""The loader for PyTorch Geometric graphs."""
