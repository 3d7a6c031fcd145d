"""Tables of text: their cells, columns and delimiters."""
