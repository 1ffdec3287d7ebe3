"""Step 8: the output folder, and all that reads it. Nothing here needs torch."""
