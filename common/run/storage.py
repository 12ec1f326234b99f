"""Files that survive a crash, in a folder that one process holds at a time."""

import contextlib
import io
import os
import time
import zipfile
from pathlib import Path
from typing import Any

import filelock
import torch

from ..errors import RunError, require

_LEASE_SECONDS = 20.0


class Storage:
    """Holds a folder by a lease: a file that is touched each second. Unlike flock, it works across a cluster's hosts.

    A dead holder loses it at once on its own host, and elsewhere when it expires.
    """

    def __init__(self, folder: Path):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self._marker = folder / "run.lease"
        with contextlib.suppress(FileNotFoundError):  # a kill can leave it empty, which filelock takes as held for ever
            if not self._marker.stat().st_size:
                time.sleep(_LEASE_SECONDS)
                if not self._marker.stat().st_size:
                    self._marker.unlink()
        self._lease = filelock.SoftFileLease(
            self._marker, lease_duration=_LEASE_SECONDS, heartbeat_interval=_LEASE_SECONDS / 20
        )
        touched = self._touched()
        try:
            self._lease.acquire(2 * _LEASE_SECONDS, cancel_check=lambda: self._touched() > touched)
        except filelock.Timeout as error:
            raise RunError(f"{folder} is in use by another process. Stop it, or give another --run-dir.") from error

    def _touched(self) -> int:
        with contextlib.suppress(FileNotFoundError):
            return self._marker.stat().st_mtime_ns
        return 0

    def _require_lease(self) -> None:
        """Stop a run that lost its folder while it was suspended."""
        ours = self._marker.exists() and str(self._lease.token) in self._marker.read_text()
        require(ours, f"Another process took {self._marker}. Let that one finish.")

    def write(self, name: str, data: bytes) -> None:
        """After a crash or a full disk, the file holds either all of its old content or all of the new."""
        self._require_lease()
        temporary = self.folder / "writing.tmp"
        temporary.unlink(missing_ok=True)  # a suspended run may still have it open
        with temporary.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        self._require_lease()
        temporary.replace(self.folder / name)

    def write_tensors(self, name: str, content: dict[str, Any]) -> None:
        buffer = io.BytesIO()
        torch.save(content, buffer)
        self.write(name, buffer.getvalue())

    def delete(self, name: str) -> None:
        self._require_lease()
        (self.folder / name).unlink()

    def close(self) -> None:
        self._lease.release()


def read_tensors(path: Path) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:  # torch.load does not verify checksums
            require(archive.testzip() is None, "wrong checksum")
        return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise RunError(f"{path} is missing or damaged. Restore it, or start again with a new --run-dir.") from error
