"""Generate small training and evaluation folders of moving colour patterns. They are not the paper's clips."""

from pathlib import Path

import av
import numpy as np
import tyro


def _write_clip(path: Path, rng: np.random.Generator, frames: int = 250, size: int = 96) -> None:
    """A few coloured waves, each drifting in its own direction."""
    y, x = np.mgrid[:size, :size] / size
    waves, colours = rng.normal(0, [8, 8, 0.3], (6, 3)), rng.normal(0, 45, (6, 3))
    with path.open("wb") as file, av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("libx264", rate=25)
        stream.width = stream.height = size
        for time in range(frames):
            phases = np.stack([x, y, np.full_like(x, time)], axis=-1) @ waves.T
            image = (128 + np.tanh(3 * np.sin(phases)) @ colours).clip(0, 255).astype(np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="rgb24")))
        container.mux(stream.encode())


def _main(folder: Path, /) -> None:
    """Write four clips each to FOLDER/train and FOLDER/eval.

    Args:
        folder: where the two folders go
    """
    for split_index, split in enumerate(["train", "eval"]):
        (folder / split).mkdir(parents=True, exist_ok=True)
        for clip in range(4):
            _write_clip(folder / split / f"generated-{clip}.mp4", np.random.default_rng([split_index, clip]))
    print(f"Wrote {folder / 'train'} and {folder / 'eval'}. These are generated patterns, not the paper's clips.")


if __name__ == "__main__":
    tyro.cli(_main)
