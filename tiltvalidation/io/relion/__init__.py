"""What RELION writes: particles, iterations and jobs."""
