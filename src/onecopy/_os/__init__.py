"""Linux: system calls, /proc, limits, and the errors that they give."""
