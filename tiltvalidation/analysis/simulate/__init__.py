"""Data with a known answer, for trying the analyses."""
