"""The coordinator's part in a cohort: it lists the members and adds up their masked messages."""
