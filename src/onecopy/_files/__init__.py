"""load() and save(): data files into shared memory, and shared data into files."""
