"""The STAR format, whichever program wrote it."""
