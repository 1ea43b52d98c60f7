"""Exact search over binary codes."""
