"""Several runs side by side: the states that repeated classifications share."""
