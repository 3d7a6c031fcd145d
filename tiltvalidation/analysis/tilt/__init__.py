"""The tilt-pair jobs."""
