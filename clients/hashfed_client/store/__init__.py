"""An owner's durable state."""
