"""The reader for JSON and JSON Lines. It parses one record at a time to a tape, and encodes that."""
