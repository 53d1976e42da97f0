"""share(exact=True): what moves, which references follow it, and the edits that move with it."""
