"""What cryoSPARC writes."""
