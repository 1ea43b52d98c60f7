"""The owner's page, and the HTTP API that it is built on."""
