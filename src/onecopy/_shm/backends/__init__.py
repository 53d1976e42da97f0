"""The files under segments: memfds, files in a folder, or a user's own file."""
