"""The frozen values that the steps of a run pass on, and the errors and words that they share."""
