"""Decodes stored bytes into fresh Python values."""
