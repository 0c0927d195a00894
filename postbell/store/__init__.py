"""Everything Postbell keeps in Redis."""
