"""An owner: trains locally, publishes or holds its codes, and searches the federation."""
