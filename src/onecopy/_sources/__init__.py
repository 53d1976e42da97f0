"""Data that is made once per machine: once(), load() and save()."""
