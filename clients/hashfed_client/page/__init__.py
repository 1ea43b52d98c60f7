"""The owner's page: search, training and the ledger."""
