"""Encodes Python values, and decides which collections inside them are lazy."""
