"""The exception for a user's mistake."""


class UserError(Exception):
    """A mistake in the input. The message names the file or setting, and the fix.

    The command line prints the message and exits with status 2.
    """
