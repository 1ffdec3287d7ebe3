"""The searches under the threat `patch`: by gradients, by scores and by decisions."""
