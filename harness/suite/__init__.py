"""Reads a suite file and validates it."""
