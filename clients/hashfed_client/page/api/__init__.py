"""Version 1 of the owner's HTTP API. Each file adds the routes of one subject."""
