"""Code that several test folders, and the scripts that they run, have in common."""
