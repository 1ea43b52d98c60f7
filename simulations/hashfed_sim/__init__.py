"""A federation on one machine: simulations, the demo and benchmarks."""
