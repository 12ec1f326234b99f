"""Time each method's update, in turns with the matrix floor and with its compiled or graphed form."""

import functools
import importlib
import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np
import torch
from _shared import script
from torch.utils.flop_counter import FlopCounterMode

from common import Evaluator, make_envs, make_noise

_FLOOR_FLOPS = 2 * 128 * 256 * 256


def _interleave(jobs: dict[str, Callable[[], object]], rounds: int, device: torch.device) -> dict[str, np.ndarray]:
    """Seconds per call in each round. The jobs take turns of about 0.3 s, so a machine's drift hits all alike."""

    def clock(job: Callable[[], object], calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            job()
        if device.type == "cuda":
            torch.cuda.synchronize()
        return (time.perf_counter() - start) / calls

    for job in jobs.values():
        clock(job, 5 if device.type == "cuda" else 2)  # warm up, which includes compiling, or capturing a graph
    calls = {name: max(1, round(0.3 / clock(job, 1))) for name, job in jobs.items()}
    times = np.array([[clock(job, calls[name]) for name, job in jobs.items()] for _ in range(rounds)])
    return dict(zip(jobs, times.T, strict=True))


def _filled_replay(module: Any, envs: Any, count: int, device: torch.device) -> Any:
    replay = module.Replay(envs, count, device)
    replay.start(envs.reset(seed=0)[0], np.ones(envs.num_envs, bool))
    action = envs.action_space.sample()
    obs, reward, terminated, *_ = envs.step(action)
    for _ in range(count // envs.num_envs):
        replay.add(action, reward, terminated, obs)
    return replay


def _products(device: torch.device) -> dict[str, Callable[[], object]]:
    """One 128×256×256 product by each library. The faster sets the floor."""
    a, b = torch.randn(128, 256, device=device), torch.randn(256, 256, device=device)
    jobs: dict[str, Callable[[], object]] = {"torch.mm": lambda: torch.mm(a, b)}
    if device.type == "cpu" and torch.backends.mkldnn.is_available():
        jobs["oneDNN"] = lambda: torch.ops.mkldnn._linear_pointwise(a, b.t(), None, "none", [], "")
    return jobs


def fast_update(module: Any, agent: Any, compiled: bool) -> Callable:
    return importlib.import_module("_compiler").CompiledUpdate(agent) if compiled else module.GraphedUpdate(agent)


def print_table(methods: list[str], flags: list[str], compiled: bool, rounds: int, device: torch.device) -> None:
    args = script(methods[0]).parse_args(flags)
    full = min(args.buffer_size, 10_000) if args.obs == "pixels" else args.buffer_size
    sizes = max(full // 10, args.num_envs), max(full, args.num_envs)
    with closing(make_envs(args, make_noise(args))) as envs:
        small, large = (_filled_replay(script(methods[0]), envs, size, device) for size in sizes)
    shapes = envs.single_observation_space.shape, small.rows["action"].shape[1]
    fast = "compiled" if compiled else "graphed" if args.cuda_graph else None

    def step(update: Callable, replay: Any) -> None:
        update(replay.sample(args.batch_size))

    jobs = _products(device)
    libraries = list(jobs)
    flops = {}
    for method in methods:
        build = functools.partial(script(method).Agent, *shapes, script(method).parse_args(flags), device)
        with FlopCounterMode(display=False) as counter:
            step(build().update, small)
        flops[method] = counter.get_total_flops()
        eager = build().update
        jobs[method] = functools.partial(step, eager, small)
        if fast:
            jobs[f"{method} fast"] = functools.partial(step, fast_update(script(method), build(), compiled), small)
    jobs["full"] = functools.partial(step, eager, large)
    times = _interleave(jobs, rounds, device)

    rates = ", ".join(f"{name} {_FLOOR_FLOPS / np.median(times[name]) / 1e9:.0f}" for name in libraries)
    print(f"\n{args.env_id}, {args.obs}, {device}, {args.threads} thread(s); GFLOP/s: {rates}\n")
    header = ["method", "GFLOP", "floor, ms", "eager, ms", "÷ floor", f"÷ {methods[0]}"]
    if fast:
        header += [f"{fast}, ms", "÷ floor", "times eager's speed"]
    print(f"| {' | '.join(header)} |\n" + "|---" * len(header) + "|")
    for name in methods:
        floor = np.min([times[library] for library in libraries], axis=0) * flops[name] / _FLOOR_FLOPS
        columns = [flops[name] / 1e9, floor * 1e3, times[name] * 1e3, times[name] / floor]
        columns.append(times[name] / times[methods[0]])
        if fast:
            quick = times[f"{name} fast"]
            columns += [quick * 1e3, quick / floor, times[name] / quick]
        print(f"| {name} | {' | '.join(f'{np.median(each):.2f}' for each in columns)} |", flush=True)
    fuller = np.median(times["full"] / times[methods[-1]])
    print(f"\n{methods[-1]}'s update with {sizes[1]:,} transitions in replay ÷ with {sizes[0]:,}: {fuller:.3f}")
    agent = build()
    with closing(Evaluator(args, make_noise(args))) as evaluator:
        start = time.perf_counter()
        evaluator(agent.act, {"": lambda obs: agent.encoder(obs.to(device))}, 0, raw=True)
        print(f"One evaluation of {methods[-1]}: {time.perf_counter() - start:.1f} s")
