"""Search for parameters, and choose the members of a blend."""
