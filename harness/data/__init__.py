"""Step 2: the suite's images, and the sample of them that is attacked."""
