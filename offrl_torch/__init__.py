"""Offline reinforcement learning: a better policy from logs, and what it is worth."""

import lazy_loader

# The names in __init__.pyi are imported on first use, so that `offrl --help` does not wait for PyTorch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
