"""Time short whole runs: their speed and memory, and where their time goes."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from _shared import ROOT, script

from common import require

from .update import fast_update


def _length(steps: int, folder: str) -> list[str]:
    return ["--learning-starts", "0", "--total-timesteps", str(steps), "--run-dir", folder]


def gigabytes(usage: Any) -> float:
    return usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


def speed_and_memory(method: str, flags: list[str], steps: int) -> tuple[float, float]:
    """An eager run's steps per second, less start-up and warm-up, and its peak resident memory in GB."""
    seconds = []
    for total in (0, steps):
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, str(ROOT / f"algos/{method}_continuous.py"), *flags, *_length(total, folder)]
            start = time.perf_counter()
            _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
            seconds.append(time.perf_counter() - start)
            require(status == 0, f"The whole run of {method} failed; see its message above.")
            done = torch.load(f"{folder}/checkpoint.pt", map_location="cpu")["step"]
    return done / (seconds[1] - seconds[0]), gigabytes(usage)


class _Stopwatch:
    """The time that each part of a run takes. Each part waits for the GPU, so none hides behind another."""

    def __init__(self, warm_up: dict[str, int]):
        self._warm_up = warm_up  # for each part, the calls that are left out
        self._seconds: dict[str, list[float]] = {part: [] for part in warm_up}
        self._busy = False

    def timed(self, part: str, function: Callable) -> Callable:
        return partial(self._call, part, function)

    def _call(self, part: str, function: Callable, *args: Any, **kwargs: Any) -> Any:
        if self._busy:  # an evaluation's acting belongs to the evaluation
            return function(*args, **kwargs)
        self._busy = True
        start = time.perf_counter()
        result = function(*args, **kwargs)
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        self._seconds[part].append(time.perf_counter() - start)
        self._busy = False
        return result

    def mean(self, part: str) -> float:
        seconds = self._seconds[part][self._warm_up[part] :]
        return sum(seconds) / max(1, len(seconds))


def print_split(method: str, flags: list[str], compiled: bool, steps: int) -> None:
    """Seconds per 10,000 steps in each part of a run."""
    module = script(method)
    train = module.train
    stopwatch = _Stopwatch({"simulation": 0, "acting": 1, "update": 5, "evaluation": 1})
    timed = stopwatch.timed

    def timed_train(args: Any, envs: Any, evaluator: Any, agent: Any, replay: Any, run: Any) -> None:
        graph = module.GraphedUpdate
        if not args.cuda_graph:
            agent.update = timed("update", fast_update(module, agent, compiled) if compiled else agent.update)
        envs.step = timed("simulation", envs.step)
        agent.act = timed("acting", agent.act)
        run.evaluate = timed("evaluation", run.evaluate)
        with patch.object(module, "GraphedUpdate", lambda agent: timed("update", graph(agent))):
            train(args, envs, evaluator, agent, replay, run)

    with tempfile.TemporaryDirectory() as folder, patch.object(module, "train", timed_train):
        args = module.parse_args([*flags, *_length(steps, folder)])
        with redirect_stdout(sys.stderr):
            module.main(args)
    due = {"simulation": 1 / args.num_envs, "acting": 1 / args.num_envs}  # calls per step
    due |= {"update": args.replay_ratio, "evaluation": 1 / args.eval_frequency}
    shares = {part: 10_000 * calls * stopwatch.mean(part) for part, calls in due.items()}
    print(f"\n{method}, seconds per 10,000 steps: " + ", ".join(f"{part} {x:.2f}" for part, x in shares.items()))
