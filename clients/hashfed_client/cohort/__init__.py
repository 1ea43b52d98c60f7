"""An owner's part in a cohort: it checks its partners, and sends masked sums."""
