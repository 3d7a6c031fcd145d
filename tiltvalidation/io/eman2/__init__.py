"""What EMAN2 writes."""
