"""The coordinator: admission, Flower's server side and the broker."""
