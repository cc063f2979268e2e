"""The state directory: what is known of every stream, and keeping that on disk."""
