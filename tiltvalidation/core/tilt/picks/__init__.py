"""Pairs particles that were picked independently in two exposures, from their places on the micrographs."""
