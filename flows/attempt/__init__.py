"""One try at a run: its life, its progress, its memory budget, its Prefect flows, and why it ended."""
