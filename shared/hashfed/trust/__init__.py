"""Who may do what: certificates, invites and owners' policies."""
