"""The code space that a federation shares: its classes, their codes, and how items are coded and scored."""
