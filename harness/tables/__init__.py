"""Turns stored verdicts into figures."""
