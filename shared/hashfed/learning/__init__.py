"""Encoders: the models that take an owner's features to the shared code space."""
