"""Step 3: the suite's models, built, trained, and put behind one boundary."""
