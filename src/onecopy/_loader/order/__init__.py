"""The order of an epoch as an array, and not as a list of ints."""
