"""Cross-fitted regressions and classifiers, and with them the logging policy and its support."""
