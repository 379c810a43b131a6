"""Encode, bin, boost and evaluate, holding nothing whole but the binned data."""
