"""Read a bank of background frames from any folder of clips and pictures."""

import functools
import hashlib
import itertools
import os
import re
import sys
from pathlib import Path

import av
import numpy as np
import torch
import torch.nn.functional as F

from .flags import RunError, require

_VIDEOS = {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".flv", ".ogv", ".3gp", ".gif"}
_PICTURES = {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".avif", ".heic", ".ppm", ".pgm"}
_SOURCE = (
    "The study used Kinetics-400's 'driving car' clips; the authors' selection is at "
    "https://drive.google.com/file/d/1dkrB_2RWztCrEp_0A4UiEYtkqILgo5Hv/view. "
    "For a first try, `python benchmark/sample_backgrounds.py backgrounds` generates some."
)


@functools.cache  # each OOD environment reads the same folder
def _warn(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr)


def _natural(name: str) -> tuple[list[int | str], str]:
    """A sort key that puts frame2 before frame10."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name.lower())], name


def _clips(folder: str | Path) -> list[list[str]]:
    """Each video file is a clip, and so are the pictures of each folder. Hidden and other files are ignored."""
    clips, seen = [], set()
    for root, folders, names in os.walk(folder, followlinks=True):
        seen.add(os.path.realpath(root))
        folders[:] = sorted(f for f in folders if f[0] != "." and os.path.realpath(f"{root}/{f}") not in seen)
        files = [os.path.join(root, name) for name in sorted(names, key=_natural) if name[0] != "."]
        clips += [[file] for file in files if os.path.splitext(file)[1].lower() in _VIDEOS]
        clips += [[file for file in files if os.path.splitext(file)[1].lower() in _PICTURES]]
    return [clip for clip in clips if clip]


def _decode(path: str, limit: int, size: int, gray: bool) -> list[np.ndarray]:
    """A file's first frames, each (3, size, size) uint8, or none if it is damaged."""
    frames = []
    try:
        # An open file, because FFmpeg would read ':' and '%' in a name as a protocol and a pattern.
        with open(path, "rb") as file, av.open(file, "r", metadata_errors="ignore") as container:
            for frame in itertools.islice(container.decode(video=0), limit):
                upright = np.rot90(frame.to_ndarray(format="rgba"), round(frame.rotation / 90))
                image = torch.from_numpy(upright.copy()).permute(2, 0, 1)[None].float()
                image = F.interpolate(image, (size, size), mode="bilinear")[0]
                rgb = image[:3] * image[3] / 255  # transparent parts are black
                if gray:
                    rgb = (0.299 * rgb[0] + 0.587 * rgb[1] + 0.114 * rgb[2]).expand_as(rgb)
                frames.append(rgb.round().byte().numpy())
    except (av.FFmpegError, OSError, IndexError):  # IndexError: no video stream
        frames = []
    if not frames:
        _warn(f"skipping {path}, which is damaged, empty or unreadable")
    return frames


def load_bank(
    folder: str | Path | None, frames: int, size: int, gray: bool, rng: np.random.Generator, flag: str = "the folder"
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Shuffle the folder's clips and take their frames in order. Returns (N, 3, size, size) and the files used."""
    if folder is None or not os.path.isdir(folder):
        raise RunError(f"{flag} must name a folder of clips or pictures, but is {folder or 'not set'}. {_SOURCE}")
    clips, bank, used = _clips(folder), list[np.ndarray](), []
    for path in (path for index in rng.permutation(len(clips)) for path in clips[index]):
        if decoded := _decode(path, frames - len(bank), size, gray):
            bank += decoded
            used.append(os.path.relpath(path, folder))
        if len(bank) == frames:
            break
    else:
        require(bank, f"{flag} {folder} holds no readable clip or picture. {_SOURCE}")
        _warn(f"{folder} has only {len(bank)} frames, so the bank is smaller than {frames}")
    return np.stack(bank), tuple(used)


def _require_disjoint(train: str, held_out: str) -> None:
    """Refuse folders that share a file, as a link or a copy. Only files of equal size are read."""
    ours, theirs = (
        {path: os.path.getsize(path) for clip in _clips(folder) for path in clip if os.path.isfile(path)}
        for folder in (train, held_out)
    )
    sizes = set(ours.values()) & set(theirs.values()) - {0}
    digests = {hashlib.sha256(Path(path).read_bytes()).digest(): path for path in ours if ours[path] in sizes}
    for path in (path for path in theirs if theirs[path] in sizes):
        twin = digests.get(hashlib.sha256(Path(path).read_bytes()).digest())
        require(not twin, f"--eval-background-dir is not held out: {path} is training's {twin}. Use separate clips.")
