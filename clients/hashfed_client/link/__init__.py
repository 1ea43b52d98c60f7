"""An owner's dealings with the gateway and the broker."""
