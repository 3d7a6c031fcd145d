"""The one error that bad input raises."""


class InputError(ValueError):
    """Raised for a file or an option that cannot be used. The shell prints its message and exits with status 2.

    Parameters
    ----------
    message : str
        Names the file, the field and the value at fault, and says what to do.
    """
