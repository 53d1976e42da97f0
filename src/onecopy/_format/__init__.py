"""onecopy's binary format: its writers, its reader, and the lazy collections over it."""
