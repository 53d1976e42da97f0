"""One module for each file format. Its `read(file)` gives the content, as a value or as a stream."""
