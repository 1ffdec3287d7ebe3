"""Turns the operators that a model runs into a `Network`."""
