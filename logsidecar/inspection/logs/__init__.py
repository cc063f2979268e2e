"""`logsidecar logs`: finds the records that answer a query, and prints them."""
