"""The YAML config: its models, and reading it with every mistake located."""
