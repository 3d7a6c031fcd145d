"""The jobs that analyse a classification."""
