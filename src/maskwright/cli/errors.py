"""Errors that the user can fix, reported in one line."""

BAD_USAGE = 2


class CommandError(Exception):
    """Ends the command with a message and an exit status, and no traceback."""

    def __init__(self, message: str, status: int = BAD_USAGE) -> None:
        super().__init__(message)
        self.status = status
