"""The one exception that `main` turns into a message and an exit code."""


class UserError(Exception):
    """Something the user can put right. The message is one line that names the cause and the fix."""
