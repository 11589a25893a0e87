"""The exceptions that end a command with a message."""

from collections.abc import Iterator
from contextlib import contextmanager


class UserError(Exception):
    """A mistake in the input. The message names the file or setting, and the fix.

    The command line prints the message and exits with status 2.
    """


class LostHostError(UserError):
    """A job on several hosts has lost one of them."""


@contextmanager
def collecting(messages: list[str]) -> Iterator[None]:
    """Adds a UserError's lines to the list in place of raising it."""
    try:
        yield
    except UserError as error:
        messages += str(error).splitlines()


def raise_all(messages: list[str]) -> None:
    """Raises one error with a line for each different message, if there is any."""
    if messages:
        raise UserError("\n".join(dict.fromkeys(messages)))
