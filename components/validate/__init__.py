"""Check rows, profile columns, and notice what would make a metric misleading."""
