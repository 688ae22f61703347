"""The one exception that reaches a user as a message instead of a traceback."""

from collections.abc import Iterable


class UserError(Exception):
    """Something the user can put right. The message names the file, the cause and the fix."""


def some(items: Iterable[object], most: int = 5) -> str:
    """The first few items of a list that may be long, for a message."""
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest
