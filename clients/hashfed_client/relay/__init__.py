"""`hashfed search` hands its options to a process of the running owner, which keeps the models loaded."""
