"""The broker: compares queries with published codes, asks holding owners, and merges the hits."""
