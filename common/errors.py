"""How a user is told of a fault."""

import contextlib
import functools
import sys
import threading
from collections.abc import Iterator


class RunError(Exception):
    """A fault that the user can put right. The message names the cause and the remedy."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise RunError(message)


@functools.cache  # once, though every environment may have the same to say
def warn(message: str) -> None:
    """Only for what leaves every number right. Anything else is refused."""
    print(f"warning: {message}", file=sys.stderr)


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """End a command with one line in place of a traceback, if the fault is the user's to mend."""

    def report(failure: threading.ExceptHookArgs) -> None:
        if not isinstance(failure.exc_value, OSError):  # TensorBoard's thread passes a full disk on to the main one
            threading.__excepthook__(failure)

    threading.excepthook = report
    try:
        yield
    except RunError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        sys.exit(f"error: {error}. Check the disk and the folder, then repeat the command: any checkpoint is whole.")
    except KeyboardInterrupt:
        sys.exit(130)
