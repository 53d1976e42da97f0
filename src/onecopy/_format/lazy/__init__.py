"""The objects that users hold in place of their data, which decode a part on each access."""
