"""Write tiny run folders with a released checkout, for test_promises.py. Each new format adds a set.

cd RELEASED_CHECKOUT && python PATH/TO/write_runs.py NEW_FOLDER
"""

import importlib
import json
import os
import shlex
import sys
from pathlib import Path
from unittest.mock import patch

import av
import numpy as np
from PIL import Image

COMMON = "--num-envs 2 --batch-size 4 --hidden-dim 4 --latent-dim 3 --eval-episodes 2 --device cpu --threads 1"
STATE = "--noise-dim 2 --action-repeat 100 --learning-starts 20"
STATE += " --eval-frequency 20 --checkpoint-frequency 20 --total-timesteps 80"
PIXELS = "--obs pixels --image-size 16 --action-repeat 200 --learning-starts 10 --background-frames 12"
PIXELS += " --eval-frequency 10 --checkpoint-frequency 10 --total-timesteps 30 --background-dir clips"
RUNS = {  # each one's method, its flags, and the update at which it is interrupted
    "state-finished": ("sac", f"{STATE} --noise projection --eval-noise-std 2 --keep-replay", None),
    "state-isolated-interrupted": ("simsr", f"{STATE} --isolated", 26),
    "pixels-finished": ("sac", f"{PIXELS} --noise image-gray", None),
    "pixels-interrupted": ("dbc", f"{PIXELS} --noise video", 13),
}


def write_clips(folder):
    """Twelve frames: pictures in each common format, and a clip."""
    (folder / "pictures").mkdir(parents=True)
    images = np.random.default_rng(0).integers(256, size=(12, 16, 24, 3), dtype=np.uint8)
    for index, suffix in enumerate(["jpg", "png", "webp", "tif", "bmp", "avif"]):
        Image.fromarray(images[index]).save(folder / f"pictures/{index}.{suffix}")
    with av.open(folder / "clip.mp4", "w") as container:
        stream = container.add_stream("libx264", rate=25, width=24, height=16)
        for image in images[6:]:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="rgb24")))
        container.mux(stream.encode())


def write_run(name, method, flags, interrupt_at):
    script = importlib.import_module(f"algos.{method}_continuous")
    update, calls = script.Agent.update, []

    def interrupted(agent, batch):
        calls.append(1)
        if len(calls) == interrupt_at:
            raise KeyboardInterrupt
        return update(agent, batch)

    try:
        with patch.object(script.Agent, "update", interrupted):
            script.main(script.parse_args([*shlex.split(f"{COMMON} {flags}"), "--run-dir", name]))
    except KeyboardInterrupt:
        print("interrupted")
    for events in Path(name).glob("events.*"):  # their names hold the host's
        events.rename(Path(name, "events.out.tfevents.1"))
    config = Path(name, "config.json")
    config.write_text(config.read_text().replace(json.dumps(os.getcwd())[1:-1], "/elsewhere"))


if __name__ == "__main__":
    sys.path.insert(0, os.getcwd())
    os.chdir(sys.argv[1])
    write_clips(Path("clips"))
    from common import tasks

    tasks._import_suite("pixels")
    for name, run in RUNS.items():
        write_run(name, *run)
