"""Records what a build reads, and tells whether another process would read the same."""
