"""The database of runs and checkpoints. Nothing else talks to it."""
