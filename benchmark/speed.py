"""Time each method's update beside its matrix floor and Stable-Baselines3's SAC, and then the parts of a whole run.

Any other flag goes to the scripts: python benchmark/speed.py --algos sac simsr --obs pixels --steps 0
"""

import collections
import functools
import importlib.util
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, redirect_stdout
from dataclasses import dataclass, field
from typing import Any
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import torch
import tyro
from _shared import METHODS, ROOT, script
from threadpoolctl import threadpool_limits
from torch.utils.flop_counter import FlopCounterMode

from common import Envs, Evaluator, accelerate, make_envs, make_noise, plain_errors, require, use_device
from common.faster import wants_graph
from common.run.config import read_config

_FLOOR_FLOPS = 2 * 128 * 256 * 256  # of the product that sets the floor


@dataclass
class _Options:
    algos: list[str] = field(default_factory=lambda: METHODS)  # the methods to time; the last also makes the whole run
    rounds: int = 30  # turns that each timing takes; medians are reported
    steps: int = 10_000  # steps of the whole run, after its warm-up; 0 skips it


def _now() -> float:
    """CPU time where one thread does all the work, since a busy machine does not stretch it."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() if torch.cuda.is_initialized() or torch.get_num_threads() > 1 else time.process_time()


def _take_turns(jobs: dict[Any, Callable], rounds: int) -> dict[Any, np.ndarray]:
    """Seconds per call in each round. A turn lasts about 0.3 s, so a machine's drift hits all jobs alike."""

    def clock(job: Callable, calls: int) -> float:
        if torch.get_num_threads() > 1:
            time.sleep(0.3)  # a library's threads spin for a while after its turn, which would slow the next job
        start = _now()
        for _ in range(calls):
            job()
        return (_now() - start) / calls

    for job in jobs.values():
        clock(job, 5)  # warm up, which includes compiling, or capturing a graph
    calls = {name: max(1, round(0.3 / clock(job, 2))) for name, job in jobs.items()}
    times = np.array([[clock(job, calls[name]) for name, job in jobs.items()] for _ in range(rounds)])
    return dict(zip(jobs, times.T, strict=True))


def _our_update(method: str, flags: list[str], device: torch.device, fast: bool) -> Callable:
    """It includes drawing the batch."""
    module = script(method)
    args = module.parse_args(flags)
    with closing(make_envs(args, make_noise(args))) as envs:
        replay = module.Replay(envs, 10_000, device)
        replay.start(envs.reset(seed=0)[0], np.ones(envs.num_envs, bool))
        action = envs.action_space.sample()
        obs, reward, terminated, *_ = envs.step(action)
    for _ in range(10_000 // envs.num_envs):
        replay.add(action, reward, terminated, obs)
    agent = module.Agent(obs.shape[1:], action.shape[1], args, device)
    if fast:
        agent.fast_learn = accelerate(agent, args, 0)
    return lambda: agent.update(replay.sample(args.batch_size, agent.rng))


def _peer_update(args: Any, device: torch.device) -> Callable:
    from stable_baselines3 import SAC

    env = gym.make("common:NoisyDMC-v0", env_id=args.env_id)
    model = SAC("MlpPolicy", env, buffer_size=10_000, batch_size=args.batch_size, device=device).learn(100)
    return lambda: model.train(1, args.batch_size)


def _print_updates(methods: list[str], flags: list[str], args: Any, device: torch.device, rounds: int) -> None:
    fast = None
    if args.compile:
        fast = "compiled"
    elif wants_graph(args, device):
        fast = "graphed"
    kinds = ["eager", fast] if fast else ["eager"]
    jobs = {(name, kind): _our_update(name, flags, device, kind == fast) for name in methods for kind in kinds}
    if args.obs == "state" and importlib.util.find_spec("stable_baselines3"):
        jobs["Stable-Baselines3's SAC", "eager"] = _peer_update(args, device)
    factors = torch.randn(128, 256, device=device), torch.randn(256, 256, device=device)
    products = {"PyTorch": functools.partial(torch.mm, *factors)}
    if device.type == "cpu":  # NumPy has another library, which is twice as fast on some processors
        products["NumPy"] = functools.partial(np.matmul, *(factor.numpy() for factor in factors))
    with threadpool_limits(args.threads, "blas"):
        times = _take_turns({**jobs, **products}, rounds)
    rates = {name: _FLOOR_FLOPS / np.median(times[name]) / 1e9 for name in products}
    fastest = max(products, key=lambda name: rates[name])
    print(f"{args.env_id}, {args.obs}, {device}, {args.threads} thread(s)")
    print("GFLOP/s of a matrix product: " + ", ".join(f"{name} {rate:.0f}" for name, rate in rates.items()) + "\n")
    header = ["update", "GFLOP", "floor, ms", "eager, ms", "÷ floor"]
    if fast:
        header += [f"{fast}, ms", "÷ floor", "times eager's speed"]
    print(f"| {' | '.join(header)} |\n" + "|---" * len(header) + "|")
    for name in dict.fromkeys(name for name, _ in jobs):
        with FlopCounterMode(display=False) as counter:
            jobs[name, "eager"]()
        floor = times[fastest] * counter.get_total_flops() / _FLOOR_FLOPS
        eager = times[name, "eager"]
        columns = [counter.get_total_flops() / 1e9, floor * 1e3, eager * 1e3, eager / floor]
        if (quick := times.get((name, fast))) is not None:
            columns += [quick * 1e3, quick / floor, eager / quick]
        print(f"| {name} | {' | '.join(f'{np.median(each):.2f}' for each in columns)} |", flush=True)


def _print_run(method: str, flags: list[str], args: Any, steps: int) -> None:
    """The parts of a run, from the end of its warm-up, which is also when it has compiled."""
    module = script(method)
    seconds: dict[str, float] = collections.defaultdict(float)
    warm: dict[str, float] = {}
    busy = []

    def timed(part: str, function: Callable) -> Callable:
        def call(*inputs: Any, **named: Any) -> Any:
            if not warm and named.get("explore") and "update" in seconds:
                seconds.clear()
                warm["time"] = _now()
            busy.append(_now())
            result = function(*inputs, **named)
            spent = _now() - busy.pop()
            if not busy:  # an evaluation's acting belongs to the evaluation
                seconds[part] += spent
            return result

        return call

    parts = [(module.Agent, "update", "update"), (module.Agent, "act", "acting"), (Evaluator, "__call__", "evaluation")]
    parts += [(module.Replay, "add", "replay"), (module.Replay, "sample", "replay"), (Envs, "step", "simulation")]
    with ExitStack() as stack:
        for owner, name, part in parts:
            stack.enter_context(patch.object(owner, name, timed(part, getattr(owner, name))))
        stack.enter_context(redirect_stdout(sys.stderr))
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        length = ["--total-timesteps", str(args.learning_starts + steps), "--run-dir", folder]
        module.main(module.parse_args([*flags, *length]))
        seconds["the rest"] = _now() - warm["time"] - sum(seconds.values())
        steps = read_config(folder)["args"]["total_timesteps"] - args.learning_starts
    total = sum(seconds.values())
    shares = ", ".join(f"{part} {spent / total:.0%}" for part, spent in seconds.items())
    print(f"\n{method} makes {steps / total:.0f} steps a second: {shares}")


def _main() -> None:
    options, flags = tyro.cli(_Options, return_unknown_args=True, description=__doc__)
    flags = ["--env-id", "walker-walk", "--threads", "1", *flags]
    require(options.algos and options.rounds > 0, "Give one method or more, and one round or more.")
    for method in options.algos:
        path = f"algos/{method}_continuous.py"
        require((ROOT / path).exists(), f"--algos: there is no {path}.")
        args = script(method).parse_args(flags)
        script(method).check_args(args)
    with use_device(args) as device:
        _print_updates(options.algos, flags, args, device, options.rounds)
        if options.steps:
            _print_run(method, flags, args, options.steps)


if __name__ == "__main__":
    with plain_errors():
        _main()
