"""Turns a suite into units of work."""
