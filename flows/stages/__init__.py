"""Each stage is a function that plans units, has a `Job` run them, and merges their results."""
