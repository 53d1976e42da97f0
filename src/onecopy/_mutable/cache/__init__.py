"""Cache and cached()."""
