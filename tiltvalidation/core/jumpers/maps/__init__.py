"""Compares the class maps of a classification."""
