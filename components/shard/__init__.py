"""From parts to size-bounded shards: transformed and, for ranking, with every query whole."""
