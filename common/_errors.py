"""How a user is told of a fault."""

import functools
import sys


class RunError(Exception):
    """A fault that the user can put right. The message names the cause and the remedy."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise RunError(message)


@functools.cache  # once, though every environment may have the same to say
def warn(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr)
