"""What travels between an owner and the coordinator."""
