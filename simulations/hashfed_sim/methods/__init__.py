"""The ways to train that a simulation compares, for owners that are only rows in memory."""
