"""Estimates the memory that a value keeps alive."""
