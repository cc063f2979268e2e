"""Finds in streams which processes died and why, for `why` and for the running sidecar alike."""
