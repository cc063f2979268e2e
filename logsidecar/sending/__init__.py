"""`logsidecar send`: delivers once, from a volume or a bucket, and keeps no state."""
