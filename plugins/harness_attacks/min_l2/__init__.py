"""An attack that finds the smallest L2 perturbation in a hundred steps or fewer."""
