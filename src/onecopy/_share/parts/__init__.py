"""Divides what moves into parts, each with a segment of its own, so that each can merge by itself."""
