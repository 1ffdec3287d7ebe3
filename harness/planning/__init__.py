"""Step 4: the suite becomes units of work."""
