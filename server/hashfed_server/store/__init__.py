"""The coordinator's durable state. It is the truth; Flower's state is rebuilt from it at every start."""
