"""Sets stored results side by side, and matches the states of classifications of the same particles."""
