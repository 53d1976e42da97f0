"""Batches: the same part of many samples as a column, and its collation."""
