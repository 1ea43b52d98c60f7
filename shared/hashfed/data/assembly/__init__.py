"""The steps that turn the sources of a block into its rows."""
