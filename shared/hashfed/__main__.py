"""`python -m hashfed` is the `hashfed` command."""

from hashfed.cli import main

main()
