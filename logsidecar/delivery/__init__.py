"""Carries records from each sink's own cursor to its back end."""
