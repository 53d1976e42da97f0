"""What the format knows about Python's classes. Nothing here reads or writes bytes."""
