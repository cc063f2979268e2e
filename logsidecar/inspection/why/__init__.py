"""`logsidecar why`."""
