"""Maps and stacks of images."""
