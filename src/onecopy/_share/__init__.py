"""share() and unshare(): what moves to shared memory, and how it is swapped in and out."""
