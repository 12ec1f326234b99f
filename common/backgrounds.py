"""Read a bank of background frames from any folder of clips and pictures."""

import hashlib
import itertools
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av
import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageOps

from .errors import RunError, require, warn

BANK_VERSION = 3  # older runs keep their banks: 2 took whole clips, and 1 also took masks and mirrored clips
_CLIP_FRAMES = 300  # the most that one clip gives while others are unused
_MOST_PIXELS = 120_000_000  # in one picture
_VIDEOS = {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".flv", ".ogv", ".3gp", ".gif"}
_PICTURES = {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".avif", ".heic", ".ppm", ".pgm"}
_SOURCE = (
    "The study used Kinetics-400's 'driving car' clips; the authors' selection is at "
    "https://drive.google.com/file/d/1dkrB_2RWztCrEp_0A4UiEYtkqILgo5Hv/view. "
    "For a first try, `python benchmark/sample_backgrounds.py backgrounds` generates some."
)


def _natural(name: str) -> tuple[list[int | str], str]:
    """A sort key that puts frame2 before frame10."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name.lower())], name


def _is_picture(path: str) -> bool:
    return os.path.splitext(path)[1].lower() in _PICTURES


def _clips(folder: str | Path, with_masks: bool = False) -> list[list[str]]:
    """Each video file is a clip, and so are the pictures of each folder. Hidden and other files are ignored."""
    clips, seen = [], set()
    for root, folders, names in os.walk(folder, followlinks=True):
        seen.add(os.path.realpath(root))
        folders[:] = sorted(f for f in folders if f[0] != "." and os.path.realpath(f"{root}/{f}") not in seen)
        if "JPEGImages" in folders and not with_masks:  # a DAVIS root, whose annotations are masks
            folders[:] = [name for name in folders if not name.startswith("Annotations")]
        files = [os.path.join(root, name) for name in sorted(names, key=_natural) if name[0] != "."]
        clips += [[file] for file in files if os.path.splitext(file)[1].lower() in _VIDEOS]
        clips += [[file for file in files if _is_picture(file)]]
    return [clip for clip in clips if clip]


def _open_picture(path: str) -> Image.Image:
    try:
        return Image.open(path)
    except Image.UnidentifiedImageError:  # perhaps HEIC, under any name
        import pillow_heif  # only now, since its wheel holds GPL codecs

        pillow_heif.register_heif_opener()
        return Image.open(path)


def _read_picture(path: str) -> Iterator[np.ndarray]:
    """One upright RGBA frame."""
    with _open_picture(path) as image:
        require(image.width * image.height <= _MOST_PIXELS, f"it has over {_MOST_PIXELS:,} pixels")
        require(image.mode not in ("F", "I") or image.format == "PPM", "its 32-bit values have no known range")
        upright = ImageOps.exif_transpose(image)
    if upright.mode.startswith("I"):  # 16-bit gray, which `convert` would clip
        upright = Image.fromarray(np.asarray(upright) / 257 + 0.5)
    yield np.asarray(upright.convert("RGBA"))


def _read_video(path: str, allow_mirrored: bool) -> Iterator[np.ndarray]:
    """Upright RGBA frames."""
    # An open file, because FFmpeg would read ':' and '%' in a name as a protocol and a pattern.
    with open(path, "rb") as file, av.open(file, "r", metadata_errors="ignore") as container:
        require(container.streams.video, "it has no video")
        for frame in container.decode(video=0):
            if not allow_mirrored and (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
                require(np.linalg.det(np.frombuffer(matrix, np.int32).reshape(3, 3)) > 0, "it is stored mirrored")
            try:
                yield np.rot90(frame.to_ndarray(format="rgba"), round(frame.rotation / 90))
            except av.FFmpegError as error:
                raise RunError("FFmpeg cannot convert its colour space to RGB") from error


def _shrink(rgba: np.ndarray, size: int, gray: bool) -> np.ndarray:
    """(3, size, size) uint8."""
    image = torch.from_numpy(rgba.copy()).permute(2, 0, 1)[None].float()
    image = F.interpolate(image, (size, size), mode="bilinear")[0]
    rgb = image[:3] * image[3] / 255  # transparent parts are black
    if gray:
        rgb = (0.299 * rgb[0] + 0.587 * rgb[1] + 0.114 * rgb[2]).expand_as(rgb)
    return rgb.round().byte().numpy()


def _read(clip: list[str], most: int, size: int, gray: bool, version: int) -> list[tuple[str, np.ndarray]]:
    """A clip's first frames, each after its file's path."""
    frames: list[tuple[str, np.ndarray]] = []
    for path in clip:
        if len(frames) == most:
            break
        reader = _read_picture(path) if _is_picture(path) else _read_video(path, allow_mirrored=version == 1)
        try:
            frames += [(path, _shrink(frame, size, gray)) for frame in itertools.islice(reader, most - len(frames))]
        except Exception as error:  # the libraries' errors have no common base
            warn(f"skipping {path}: {error}")
    return frames


def load_bank(
    folder: Any, frames: int, size: int, gray: bool, rng: Any, flag: str = "the folder", version: int = BANK_VERSION
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Shuffle the folder's clips and take their frames in order. Returns (N, 3, size, size) and the files used."""
    if folder is None or not os.path.isdir(folder):
        raise RunError(f"{flag} must name a folder of clips or pictures, but is {folder or 'not set'}. {_SOURCE}")
    clips = _clips(folder, with_masks=version == 1)
    limits = range(_CLIP_FRAMES, frames + _CLIP_FRAMES, _CLIP_FRAMES) if version == BANK_VERSION else [frames]
    taken: dict[int, list[tuple[str, np.ndarray]]] = {}  # by clip
    missing = frames
    for limit, index in itertools.product(limits, rng.permutation(len(clips))):  # in rounds, until it is full
        had = taken.get(index, [])
        taken[index] = max(had, _read(clips[index], min(limit, len(had) + missing), size, gray, version), key=len)
        missing -= len(taken[index]) - len(had)
        if not missing:
            break
    require(missing < frames, f"{flag} {folder} holds no readable clip or picture. {_SOURCE}")
    if missing:
        warn(f"{folder} has only {frames - missing} frames, so the bank is smaller than {frames}")
    paths, bank = zip(*itertools.chain(*taken.values()), strict=True)
    return np.stack(bank), tuple(os.path.relpath(path, folder) for path in dict.fromkeys(paths))


def same_banks(old: list[dict], new: list[dict], version: int) -> bool:
    """Each is as config.json lists them. Version 1 rounded pictures' colours another way, so those go by name."""

    def identity(bank: dict) -> Any:
        return bank["files"] if version == 1 and any(map(_is_picture, bank["files"])) else bank["sha256"]

    return list(map(identity, old)) == list(map(identity, new))


def _sizes(folder: str) -> dict[str, int]:
    return {path: os.path.getsize(path) for clip in _clips(folder) for path in clip if os.path.isfile(path)}


def fingerprint(folder: str) -> str:
    """The same for copies of a folder, wherever they lie, without reading their files."""
    listing = [(os.path.relpath(path, folder), size) for path, size in _sizes(folder).items()]
    return hashlib.sha256(json.dumps(listing).encode()).hexdigest()


def require_disjoint(train: str, held_out: str) -> None:
    """Refuse folders that share a file, as a link or a copy. Only files of equal size are read."""
    ours = _sizes(train)
    theirs = _sizes(held_out)
    sizes = (set(ours.values()) & set(theirs.values())) - {0}
    digests = {hashlib.sha256(Path(path).read_bytes()).digest(): path for path in ours if ours[path] in sizes}
    for path, size in theirs.items():
        twin = size in sizes and digests.get(hashlib.sha256(Path(path).read_bytes()).digest())
        require(not twin, f"--eval-background-dir is not held out: {path} is training's {twin}. Use separate clips.")
