"""verify(): reads a dataset plain and shared, in child processes, and compares the samples."""
