"""Logged transitions: checking, reading, collecting and packing them."""
