"""The encoding of the smallest parts: tags, numbers, text, array layouts and hash tables."""
