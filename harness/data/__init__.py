"""The suite's images, and the sample of them that is attacked."""
