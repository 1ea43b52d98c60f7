"""What a cohort's members and its coordinator share: messages, signatures and masks."""
