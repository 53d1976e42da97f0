"""Segments: blocks of shared memory that are created, mapped, found and locked."""
