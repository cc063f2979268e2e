"""Where streams are read from: a volume, a copied state directory or a bucket."""
