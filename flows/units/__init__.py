"""What a unit is, its fingerprint, and the one rule of reuse."""
