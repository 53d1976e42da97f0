"""Cache and cached(), and the hash table that they keep their records in."""
