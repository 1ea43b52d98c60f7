"""From an owner's files to its encoder and its codes."""
