"""Support for other libraries' classes, one file for each library."""
