"""What FREALIGN and cisTEM write."""
