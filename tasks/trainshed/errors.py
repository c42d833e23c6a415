"""The errors that users see, each with the exit status that it stands for."""


class TrainshedError(Exception):
    """The run failed. The message is complete without a traceback."""

    exit_status = 1


class InputError(TrainshedError):
    """A recipe, a flag or the data was refused. The message names the cause and the remedy."""

    exit_status = 2


class StoreError(TrainshedError):
    """The store could not be read or written. Trying again may help."""


class LeaseError(TrainshedError):
    """Another process holds the right to write this run, so this one must leave it alone."""


class Interrupted(TrainshedError):
    """The run was asked to stop before it had finished."""


def error_for(exit_status: int, message: str) -> TrainshedError:
    """Rebuilds an error that crossed a process boundary as a status and a text."""
    return InputError(message) if exit_status == InputError.exit_status else TrainshedError(message)
