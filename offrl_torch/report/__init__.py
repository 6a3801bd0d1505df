"""Results for people: result.json and terminal tables."""
