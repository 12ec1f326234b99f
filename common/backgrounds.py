"""Read background frames from any folder of clips and pictures. PyAV and pillow-heif load only if a file needs them."""

import hashlib
import io
import itertools
import json
import math
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageOps

from .errors import RunError, require, warn
from .source import file_hash

BANK_VERSION = 3  # older runs keep their banks: 2 took whole clips, and 1 also took masks and mirrored clips
_CLIP_FRAMES = 300  # the most that one clip gives while others are unused
_FOLDER_FRAMES = 10_000  # the most that `read_clips` takes from a folder
_FEWEST_FRAMES = 30  # to which it cuts each clip, before it leaves any out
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
    clips = []
    visited = set()  # or a link could lead round in a circle
    for root, folders, names in os.walk(folder, followlinks=True):
        visited.add(os.path.realpath(root))
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        folders[:] = [name for name in folders if os.path.realpath(f"{root}/{name}") not in visited]
        if "JPEGImages" in folders and not with_masks:  # a DAVIS root, whose annotations are masks
            folders[:] = [name for name in folders if not name.startswith("Annotations")]
        files = [os.path.join(root, name) for name in sorted(names, key=_natural) if not name.startswith(".")]
        clips += [[file] for file in files if os.path.splitext(file)[1].lower() in _VIDEOS]
        if pictures := [file for file in files if _is_picture(file)]:
            clips.append(pictures)
    return clips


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
    import av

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


def shrink(rgba: np.ndarray, size: int, gray: bool) -> np.ndarray:
    """(3, size, size) uint8."""
    image = torch.from_numpy(rgba.copy()).permute(2, 0, 1)[None].float()
    image = F.interpolate(image, (size, size), mode="bilinear")[0]
    rgb = image[:3] * image[3] / 255  # transparent parts are black
    if gray:
        rgb = (0.299 * rgb[0] + 0.587 * rgb[1] + 0.114 * rgb[2]).expand_as(rgb)
    return rgb.round().byte().numpy()


class _Reader:
    """Reads one clip from its start, a stretch at a time. `convert` turns each RGBA frame into what is kept."""

    def __init__(self, clip: list[str], convert: Callable, version: int = BANK_VERSION):
        self.frames: list[Any] = []
        self.paths: list[str] = []  # of each frame's file
        self._unfinished = list(clip)
        self._convert = convert
        self._version = version
        self._stream: Iterator[np.ndarray] | None = None  # of the first unfinished file

    def read_until(self, count: int) -> None:
        while self._unfinished and len(self.frames) < count:
            path = self._unfinished[0]
            if self._stream is None:
                self._stream = _read_picture(path) if _is_picture(path) else _read_video(path, self._version == 1)
            try:
                frames = [self._convert(frame) for frame in itertools.islice(self._stream, count - len(self.frames))]
            except ImportError as error:
                raise RunError(f"Reading {path} needs a package: pip install av pillow-heif") from error
            except Exception as error:  # the libraries' errors have no common base
                warn(f"skipping {path}: {error}")
                frames = []
            self.frames += frames
            self.paths += [path] * len(frames)
            if len(self.frames) < count:
                self._unfinished.pop(0)
                self._stream = None

    def close(self) -> None:
        self._stream = None


def _shuffled_clips(folder: Any, rng: np.random.Generator, flag: str, with_masks: bool = False) -> list[list[str]]:
    if folder is None or not os.path.isdir(folder):
        raise RunError(f"{flag} must name a folder of clips or pictures, but is {folder or 'not set'}. {_SOURCE}")
    clips = _clips(folder, with_masks)
    return [clips[index] for index in rng.permutation(len(clips))]


def _files_used(readers: list[_Reader], folder: Any, flag: str) -> tuple[str, ...]:
    paths = dict.fromkeys(path for reader in readers for path in reader.paths)
    require(paths, f"{flag} {folder} holds no readable clip or picture. {_SOURCE}")
    return tuple(os.path.relpath(path, folder) for path in paths)


def load_bank(
    folder: Any, frames: int, size: int, gray: bool, rng: Any, flag: str = "the folder", version: int = BANK_VERSION
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Shuffle the folder's clips and take their frames in order. Returns (N, 3, size, size) and the files used."""
    clips = _shuffled_clips(folder, rng, flag, with_masks=version == 1)
    readers = [_Reader(clip, lambda rgba: shrink(rgba, size, gray), version) for clip in clips]
    stretch = _CLIP_FRAMES if version == BANK_VERSION else frames
    rounds = range(math.ceil(frames / stretch))
    missing = frames
    for _, reader in itertools.product(rounds, readers):  # each clip gives one more stretch in each round
        had = len(reader.frames)
        reader.read_until(had + min(stretch, missing))
        missing -= len(reader.frames) - had
        if not missing:
            break
    files = _files_used(readers, folder, flag)
    if missing:
        warn(f"{folder} has only {frames - missing} frames, so the bank is smaller than {frames}")
    return np.stack([frame for reader in readers for frame in reader.frames]), files


def read_clips(folder: Any, convert: Callable, rng: Any, flag: str) -> tuple[list[list], tuple[str, ...]]:
    """The start of every clip in the folder, or of a sample if there are hundreds. Also returns the files used."""
    clips = _shuffled_clips(folder, rng, flag)
    most_clips = _FOLDER_FRAMES // _FEWEST_FRAMES
    if len(clips) > most_clips:
        warn(f"{folder} has {len(clips):,} clips, so the seed chooses {most_clips} of them")
    readers = [_Reader(clip, convert) for clip in clips[:most_clips]]
    for reader in readers:
        reader.read_until(min(_CLIP_FRAMES, _FOLDER_FRAMES // len(readers)))
        reader.close()
    return [reader.frames for reader in readers if reader.frames], _files_used(readers, folder, flag)


class PackedClip:
    """A clip's frames, kept as JPEG, which takes about a fifth of the memory. Indexing gives (H, W, 3) uint8."""

    def __init__(self, packed: list[bytes]):
        self._packed = packed

    def __len__(self) -> int:
        return len(self._packed)

    def __getitem__(self, index: int) -> np.ndarray:
        return np.asarray(Image.open(io.BytesIO(self._packed[index])))


def load_sky(folder: Any, size: int, rng: Any, flag: str) -> tuple[list[PackedClip], dict[str, Any]]:
    """Square clips for the sky of the Distracting Control Suite, and their entry in config.json."""
    digest = hashlib.sha256()

    def pack(rgba: np.ndarray) -> bytes:
        on_black = Image.new("RGB", (size, size))
        picture = Image.fromarray(rgba).resize((size, size), Image.Resampling.BILINEAR)
        on_black.paste(picture, mask=picture)
        digest.update(on_black.tobytes())
        packed = io.BytesIO()
        on_black.save(packed, "JPEG", quality=95, subsampling=0)
        return packed.getvalue()

    clips, files = read_clips(folder, pack, rng, flag)
    return [PackedClip(clip) for clip in clips], {"files": list(files), "sha256": digest.hexdigest()}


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


def shared_file(folder: str, other: str) -> tuple[str, str] | None:
    """A file of each folder, if one is a link to the other or a copy of it. Only files of equal size are read."""
    ours, theirs = _sizes(folder), _sizes(other)
    shared_sizes = (set(ours.values()) & set(theirs.values())) - {0}
    by_content = {file_hash(path): path for path, size in ours.items() if size in shared_sizes}
    for path, size in theirs.items():
        if size in shared_sizes and (twin := by_content.get(file_hash(path))):
            return twin, path
    return None


def require_disjoint(train: str, held_out: str) -> None:
    if pair := shared_file(train, held_out):
        raise RunError(f"--eval-background-dir is not held out: {pair[1]} is training's {pair[0]}. Use separate clips.")
