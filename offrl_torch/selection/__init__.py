"""Choosing among policies, and among methods and their settings."""
