"""Measures the memory of a process tree at one moment."""
