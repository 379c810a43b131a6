"""Give every row a split, and prove that groups stayed whole."""
