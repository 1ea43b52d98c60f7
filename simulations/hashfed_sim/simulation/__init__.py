"""`hashfed simulate`: from a federation's YAML file to scored rankings."""
