"""Catches builds that would behave differently for being run by only one process."""
