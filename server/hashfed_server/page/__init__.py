"""The coordinator's page: owners, load and the audit log."""
