"""Sends shared data to other processes as handles, and not as copies."""
