"""Benchmarks of jaxlogreg beside its peers, and the loaders of the public data."""
