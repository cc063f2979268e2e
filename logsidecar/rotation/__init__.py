"""Moves the old part of each stream into the archive, and keeps the disk within budget."""
