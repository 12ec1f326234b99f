"""Files that survive a crash, and a lock on their folder. The scripts decide what goes in them."""

import contextlib
import csv
import errno
import io
import os
import threading
import zipfile
from pathlib import Path
from typing import Any

import filelock
import torch

from .flags import RunError, require


def write_atomically(path: Path, data: bytes) -> None:
    """After a crash or a full disk, `path` holds either all of its old content or all of the new."""
    temporary = path.with_name("writing.tmp")
    with temporary.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    temporary.replace(path)


def write_csv(path: Path, rows: list[dict[str, Any]]) -> None:
    """The last row names the columns. A cell is empty where its value is None, or an older row lacks it."""
    text = io.StringIO()
    if rows:
        table = csv.DictWriter(text, list(rows[-1]), lineterminator="\n")
        table.writeheader()
        table.writerows(rows)
    write_atomically(path, text.getvalue().encode())


def save_tensors(path: Path, content: dict[str, Any]) -> None:
    buffer = io.BytesIO()
    torch.save(content, buffer)
    write_atomically(path, buffer.getvalue())


def load_tensors(path: Path) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:  # torch.load does not verify checksums
            require(archive.testzip() is None, "wrong checksum")
        return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise RunError(f"{path} is missing or damaged. Restore it, or start again with a new --run-dir.") from error


def lock_folder(folder: Path, cleanup: contextlib.ExitStack) -> filelock.SoftFileLease:
    """The kernel's lock refuses a second run at once. The lease serves file systems that lack one, and expires."""
    lease = filelock.SoftFileLease(folder / "run.lease", lease_duration=20, timeout=30)
    for lock in filelock.FileLock(folder / "run.lock", timeout=0, fallback_to_soft=False), lease:
        try:
            cleanup.enter_context(lock)
        except filelock.Timeout as error:
            remedy = "Stop it, wait for it, or give another --run-dir"
            raise RunError(f"{lock.lock_file} is in use by another process. {remedy}.") from error
        except OSError as error:
            if lock is lease or error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                raise
    return lease


def quieten_tensorboard() -> None:
    """Its thread passes a full disk on to the main one, which reports it. Other threads keep their tracebacks."""
    report = threading.excepthook

    def report_others(failure: threading.ExceptHookArgs) -> None:
        if not (isinstance(failure.exc_value, OSError) and type(failure.thread).__module__.startswith("tensorboard")):
            report(failure)

    threading.excepthook = report_others
