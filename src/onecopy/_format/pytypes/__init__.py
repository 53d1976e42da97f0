"""What the format knows about Python's classes, apart from any bytes."""
