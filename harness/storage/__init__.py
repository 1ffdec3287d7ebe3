"""Keys, seeds, and the cache that keeps each finished unit."""
