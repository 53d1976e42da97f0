"""share() and unshare(): what moves to shared memory, and how it reaches other processes."""
