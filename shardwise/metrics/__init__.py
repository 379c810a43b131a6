"""The table of metrics, and their formulas. It needs NumPy alone, so that a config can be checked against it."""
