"""Gives Python code the constants that tags.pxd marks `cpdef`, and the magic number."""

MAGIC_BYTES = MAGIC[:FILE_VERSION]
