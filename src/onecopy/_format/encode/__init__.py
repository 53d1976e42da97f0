"""Encodes values that are not Python objects, on any thread and without the GIL. The file readers use it.

A thread encodes a run of items into a `Block`, which does not know where it will lie. An `Output` then
appends the blocks to the store in order, and adds their start to the positions in them.
"""
