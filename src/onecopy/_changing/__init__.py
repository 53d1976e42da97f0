"""Data that changes: Ring, Cache, writable arrays and their locks."""
