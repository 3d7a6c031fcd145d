"""A classification's files and history, in terms that do not depend on its program."""
