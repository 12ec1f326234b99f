"""Files that survive a crash, and a lock on their folder. The scripts decide what goes in them."""

import contextlib
import csv
import io
import json
import os
import threading
import time
import zipfile
from pathlib import Path
from typing import Any

import filelock
import torch

from ._errors import RunError, require

_leases: dict[Path, filelock.SoftFileLease] = {}  # on the folders that this process has locked


def write_atomically(path: Path, data: bytes) -> None:
    """After a crash or a full disk, `path` holds either all of its old content or all of the new."""
    require_lease(path.parent)
    temporary = path.with_name("writing.tmp")
    temporary.unlink(missing_ok=True)  # a suspended run may still have it open
    with temporary.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    require_lease(path.parent)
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


def recorded(key: str, *folders: str | None) -> Any:
    """An entry of config.json, from the first of these folders that holds a run."""
    for folder in filter(None, folders):
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):  # the script reports a damaged one
            return json.loads(Path(folder, "config.json").read_bytes())[key]
    return {}


def lock_folder(folder: Path, cleanup: contextlib.ExitStack) -> filelock.SoftFileLease:
    """The kernel's lock refuses a second run at once. The lease serves file systems that lack one, and expires."""
    lease = filelock.SoftFileLease(folder / "run.lease", lease_duration=20, timeout=30)
    with contextlib.suppress(OSError):  # each file system that lacks flock has its own errno for that
        cleanup.enter_context(_acquire(filelock.FileLock(folder / "run.lock", timeout=0, fallback_to_soft=False)))
    _expire_empty(folder / "run.lease", lease.lease_duration)
    cleanup.enter_context(_acquire(lease))
    _leases[folder.resolve()] = lease
    cleanup.callback(_leases.pop, folder.resolve(), None)
    return lease


def _acquire(lock: filelock.BaseFileLock) -> Any:
    try:
        return lock.acquire()
    except filelock.Timeout as error:
        remedy = "Stop it, wait for it, or give another --run-dir"
        raise RunError(f"{lock.lock_file} is in use by another process. {remedy}.") from error


def _expire_empty(marker: Path, seconds: float) -> None:
    """A kill or a full disk can leave a lease empty, and filelock would take that to be held for ever."""
    with contextlib.suppress(FileNotFoundError):
        before = marker.stat()
        if not before.st_size:
            time.sleep(seconds)
            if marker.stat().st_mtime_ns == before.st_mtime_ns:
                marker.unlink()


def require_lease(folder: Path) -> None:
    """Stop a run that lost its folder while it was suspended. It may wake before the lease's own thread notices."""
    if lease := _leases.get(folder.resolve()):
        marker = Path(lease.lock_file)
        ours = marker.exists() and str(lease.token) in marker.read_text()
        require(ours, f"Another process took {marker}. Let that one finish.")
        if lease.compromise:  # a disk error ended its renewal, but nobody came
            lease.release()
            _acquire(lease)


def quieten_tensorboard() -> None:
    """Its thread passes a full disk on to the main one, which reports it. Other threads keep their tracebacks."""
    report = threading.excepthook

    def report_others(failure: threading.ExceptHookArgs) -> None:
        if not (isinstance(failure.exc_value, OSError) and type(failure.thread).__module__.startswith("tensorboard")):
            report(failure)

    threading.excepthook = report_others
