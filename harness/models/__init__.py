"""The suite's models: built, trained, and put behind one boundary on one device."""
