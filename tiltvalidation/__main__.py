"""`python -m tiltvalidation` is the shell command."""

from tiltvalidation.cli.main import run_program

run_program()
