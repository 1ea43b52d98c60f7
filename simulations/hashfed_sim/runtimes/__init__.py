"""The two ways to run a simulated federation: in this process, or in one process for each party."""
