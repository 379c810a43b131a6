"""Tell the user's own services how a run ended. A failure here is a warning, and the next command tries again."""
