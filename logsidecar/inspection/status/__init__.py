"""`logsidecar status`."""
