"""Kill runs with SIGKILL at random moments, resume them, and count those that end identical to an unbroken run."""

import multiprocessing
import os
import random
import sys
import tempfile
import time
from pathlib import Path

import torch
import tyro

sys.path.insert(1, str(Path(__file__).resolve().parents[1]))  # finds _shared
from _shared import METHODS, script

# Short episodes, a checkpoint after each and a buffer that wraps, so that many kills land inside a write.
_FLAGS = (
    "--action-repeat 50 --num-envs 2 --learning-starts 40 --batch-size 8 --hidden-dim 16 --eval-episodes 1 "
    "--eval-frequency 80 --checkpoint-frequency 40 --total-timesteps 240 --buffer-size 90 --device cpu --threads 1"
)


def _train(method: str, folder: Path) -> None:
    with open(os.devnull, "w") as sys.stdout, open(os.devnull, "w") as sys.stderr:
        script(method).main(script(method).parse_args([*_FLAGS.split(), "--run-dir", str(folder)]))


def _run(method: str, folder: Path, kill_after: float | None = None) -> bool:
    """Whether the run was still going when it was killed."""
    process = multiprocessing.get_context("forkserver").Process(target=_train, args=(method, folder))
    process.start()
    process.join(kill_after)
    process.kill()
    process.join()
    return process.exitcode == -9


def _outcome(folder: Path) -> tuple:
    weights = torch.load(folder / "checkpoint.pt", weights_only=True)["agent"]
    return (folder / "eval.csv").read_text(), [weight.numpy().tobytes() for weight in weights.values()]


def _main(kills: int = 100, seed: int = 0) -> None:
    multiprocessing.set_forkserver_preload(["__main__", "torch._dynamo", *(script(m).__name__ for m in METHODS)])
    rng = random.Random(seed)
    identical = 0
    seconds = {}
    with tempfile.TemporaryDirectory() as scratch:
        _run("sac", Path(scratch, "warm-up"))
        for trial in range(kills):
            method = METHODS[trial % len(METHODS)]
            if method not in seconds:
                start = time.monotonic()
                _run(method, Path(scratch, method))
                seconds[method] = time.monotonic() - start
            while not _run(method, folder := Path(tempfile.mkdtemp(dir=scratch)), rng.uniform(0, seconds[method])):
                pass  # it finished first, so draw another moment
            _run(method, folder)
            identical += _outcome(folder) == _outcome(Path(scratch, method))
    print(f"{identical} of {kills} killed runs ended identical to an unbroken one.")
    sys.exit(identical < kills)


if __name__ == "__main__":
    tyro.cli(_main, description=__doc__)
