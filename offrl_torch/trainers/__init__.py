"""One file a method: its settings, the modules it owns and its update."""
