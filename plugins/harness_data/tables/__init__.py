"""The steps from the text of a label table to its images, classes and splits."""
