"""From files, however dirty, to typed parts and located bad rows."""
