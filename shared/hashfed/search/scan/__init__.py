"""Finding the best of a fixed set of codes while scoring few of them."""
