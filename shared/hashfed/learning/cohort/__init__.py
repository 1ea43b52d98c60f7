"""Training one MHN on several parties' rows, from nothing but sums over those rows."""
