"""Time short whole runs: their speed and memory, and where their time goes."""

import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import redirect_stdout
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


def print_split(method: str, flags: list[str], compiled: bool, steps: int) -> None:
    """Seconds per 10,000 steps in each part of a run. Each part waits for the GPU, so none hides behind another."""
    module = script(method)
    train = module.train
    seconds: dict[str, float] = dict.fromkeys(["simulation", "acting", "update", "evaluation"], 0.0)
    calls: Counter[str] = Counter()
    busy: list[str] = []

    def timed(part: str, function: Callable) -> Callable:
        def call(*args: Any, **kwargs: Any) -> Any:
            if busy:  # an evaluation's acting belongs to the evaluation
                return function(*args, **kwargs)
            busy.append(part)
            start = time.perf_counter()
            result = function(*args, **kwargs)
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            calls[busy.pop()] += 1
            if calls[part] > warm_up[part]:
                seconds[part] += time.perf_counter() - start
            return result

        return call

    def timed_train(args: Any, envs: Any, evaluator: Any, agent: Any, replay: Any, run: Any) -> None:
        update = fast_update(module, agent, compiled) if compiled or args.cuda_graph else agent.update
        envs.step = timed("simulation", envs.step)
        agent.act = timed("acting", agent.act)
        run.evaluate = timed("evaluation", run.evaluate)
        with patch.object(module, "GraphedUpdate", lambda _: timed("update", update)):
            train(module.replace(args, cuda_graph=True), envs, evaluator, agent, replay, run)

    warm_up = {"simulation": 0, "acting": 1, "update": 5, "evaluation": 1}  # calls that are left out
    with tempfile.TemporaryDirectory() as folder, patch.object(module, "train", timed_train):
        args = module.parse_args([*flags, *_length(steps, folder)])
        with redirect_stdout(sys.stderr):
            module.main(args)
    due = {"simulation": 1 / args.num_envs, "acting": 1 / args.num_envs}  # calls per step
    due |= {"update": args.replay_ratio, "evaluation": 1 / args.eval_frequency}
    shares = {part: 10_000 * due[part] * seconds[part] / max(1, calls[part] - warm_up[part]) for part in seconds}
    print(f"\n{method}, seconds per 10,000 steps: " + ", ".join(f"{part} {x:.2f}" for part, x in shares.items()))
