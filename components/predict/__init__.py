"""The model folder, and scoring new rows with it."""
