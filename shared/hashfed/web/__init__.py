"""What the owner's page and the coordinator's page share."""
