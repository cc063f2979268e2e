"""Streams: every byte ever written to a file, addressed by an offset that never resets."""
