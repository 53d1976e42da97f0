"""Turns lazy collections and nodes back into plain objects, for unshare()."""
