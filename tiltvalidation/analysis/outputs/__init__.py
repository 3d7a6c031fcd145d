"""The tables, particle files and maps that stand beside each kind of result."""
