"""The YAML files that users write."""
