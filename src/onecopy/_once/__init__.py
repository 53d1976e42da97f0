"""once(): one process on the machine builds the data, and the others attach to it."""
