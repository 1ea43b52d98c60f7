"""What brokers need when several of them share one PostgreSQL database."""
