"""Closed forms for function classes that need no gradient descent."""
