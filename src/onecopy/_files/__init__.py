"""load() and save()."""
