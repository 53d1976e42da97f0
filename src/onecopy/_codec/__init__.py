"""The shared format: its writer, its reader and the lazy collections over it."""
