"""The ways to run a simulated federation: in this process, on Ray, or in one process for each party."""
