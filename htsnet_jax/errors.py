"""The one exception that stands for a user's mistake."""


class UserError(Exception):
    """Names the file or setting at fault and the mend. The command line exits with status 2."""
