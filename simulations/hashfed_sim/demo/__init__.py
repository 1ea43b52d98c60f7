"""`hashfed demo`."""
