"""Score held-out rows, and measure the scores."""
