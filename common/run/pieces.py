"""The replay's rows on disk, in files that are each written once."""

import math
from pathlib import Path

import torch
from torch import Tensor

from ..contract import AnyReplay
from ..snapshot import same
from .storage import Storage, read_tensors

_ROWS = 10_000  # in one file; small files need little memory


class Pieces:
    """`ranges` has the first row of each file, and the row after its last."""

    def __init__(self, replay: AnyReplay, storage: Storage):
        self.ranges: list[tuple[int, int]] = []
        self._replay = replay
        self._storage = storage

    def _path(self, start: int) -> Path:
        return self._storage.folder / f"replay-{start}.pt"

    def _in_memory(self, name: str, start: int, end: int) -> Tensor:
        return self._replay.rows[name][torch.arange(start, end) % self._replay.size].cpu()

    def write_new(self) -> None:
        """Write the rows that have come since the last time, and forget the files whose rows are all overwritten."""
        replay = self._replay
        oldest = replay.row_count - replay.size
        self.ranges = [(start, end) for start, end in self.ranges if end > oldest]
        written = self.ranges[-1][1] if self.ranges else 0
        for start in range(max(oldest, written), replay.row_count, _ROWS):
            end = min(start + _ROWS, replay.row_count)
            rows = {name: self._in_memory(name, start, end) for name in replay.rows}
            self._storage.write_tensors(self._path(start).name, rows)
            self.ranges.append((start, end))

    def delete_stale(self) -> None:
        wanted = {self._path(start) for start, _ in self.ranges}
        for path in set(self._storage.folder.glob("replay-*.pt")) - wanted:
            self._storage.delete(path.name)

    def read(self) -> None:
        for start, _ in self.ranges:
            self._replay.row_count = start
            self._replay.append(read_tensors(self._path(start)))

    def altered(self) -> list[str]:
        """The columns whose rows are no longer those on disk. Pictures are too large to be compared."""
        replay = self._replay
        columns = [name for name, rows in replay.rows.items() if math.prod(rows.shape[1:]) < 500]
        altered = set()
        for start, end in self.ranges:
            on_disk = torch.load(self._path(start), mmap=True, weights_only=True)
            first = min(end, max(start, replay.row_count - replay.size))  # earlier rows have been overwritten
            for name in columns:
                if name not in on_disk or not same(on_disk[name][first - start :], self._in_memory(name, first, end)):
                    altered.add(f"replay.rows[{name!r}]")
        return sorted(altered)
