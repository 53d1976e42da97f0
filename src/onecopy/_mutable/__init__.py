"""Shared data that processes change for each other: Ring, Cache, writable arrays and locks."""
