"""Decides whether two calls of once() ask for the same data."""
