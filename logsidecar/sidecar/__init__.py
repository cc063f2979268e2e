"""Starts the loops, and owns shutdown."""
