"""The errors that the command line reports as one message, without a traceback."""


class InputError(ValueError):
    """Invalid input. The message names the file, column, row and remedy, and any parameter in backticks."""


class TrainingError(RuntimeError):
    """Training diverged, or a model returned scores that are not finite."""
