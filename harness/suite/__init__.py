"""Step 1: a suite file becomes validated settings."""
