"""An attack that finds the smallest L2 perturbation in about a hundred steps."""
