"""One module a part, each with a `measure(bench)` that yields tables."""
