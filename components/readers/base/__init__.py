"""What the readers share: their interface, and what all text formats or all columnar ones have in common."""
