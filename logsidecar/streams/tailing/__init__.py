"""Finds the live files under DIR, and follows them as they grow, move and go."""
