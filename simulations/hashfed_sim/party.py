"""The `hashfed` command, as a child that ends with the simulation that started it."""

from hashfed.cli import main
from hashfed.runtime.children import run_as_child

if __name__ == "__main__":
    run_as_child(main)
