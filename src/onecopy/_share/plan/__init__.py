"""Decides which parts of a dataset move. It changes nothing."""
