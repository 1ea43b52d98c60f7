"""What both sides need in order to run for years: databases, locks, child processes and logs."""
