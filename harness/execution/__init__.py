"""Step 5: the units that are not cached run, here or on workers."""
