"""What `logs`, `status` and `check` print."""
