"""The function classes: tables, linear features and networks."""
