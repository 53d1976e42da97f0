"""Small tools that know nothing of shared memory."""
