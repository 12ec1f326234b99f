"""Time the update, the simulation, an evaluation and a whole run, against a matrix floor and a plain dm_control loop.

Any other flag goes to the scripts: python benchmark/speed.py --algos sac simsr --obs pixels --steps 0
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
import tyro
from _shared import METHODS, ROOT, script
from torch.utils.flop_counter import FlopCounterMode

from common import Evaluator, RunError, make_envs, make_noise, require


@dataclass
class _Options:
    algos: list[str] = field(default_factory=lambda: METHODS)  # the methods to time
    rounds: int = 30  # turns that each timing takes; medians are reported
    steps: int = 10_000  # length of the whole run that is timed; 0 skips it
    sim_envs: list[str] = field(default_factory=lambda: ["cartpole-swingup", "walker-walk", "cheetah-run"])
    """the DMC tasks whose simulation is timed"""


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
        clock(job, 5 if device.type == "cuda" else 1)  # warm up, which includes capturing a graph
    calls = {name: max(1, round(0.3 / clock(job, 1))) for name, job in jobs.items()}
    times = np.array([[clock(job, calls[name]) for name, job in jobs.items()] for _ in range(rounds)])
    return dict(zip(jobs, times.T, strict=True))


def _filled_replay(module: Any, envs: Any, count: int, device: torch.device) -> Any:
    replay, obs, n = module.Replay(envs, count, device), envs.reset(seed=0)[0], envs.num_envs
    replay.start(obs, np.ones(n, bool))
    steps = [envs.step(action := envs.action_space.sample())[:3] for _ in range(3)]
    for index in range(count // n):
        obs, reward, terminated = steps[index % 3]
        replay.add(action, reward, terminated, obs)
    return replay


def _whole_run(method: str, flags: list[str], steps: int) -> tuple[float, float]:
    """Steps per second, less start-up and warm-up, and the peak resident memory in GB."""
    seconds = []
    for total in (0, steps):
        with tempfile.TemporaryDirectory() as folder:
            more = ["--learning-starts", "0", "--total-timesteps", str(total), "--run-dir", folder]
            command = [sys.executable, str(ROOT / f"algos/{method}_continuous.py"), *flags, *more]
            start, process = time.perf_counter(), subprocess.Popen(command, stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
            seconds.append(time.perf_counter() - start)
            require(status == 0, f"The whole run of {method} failed; see its message above.")
            done = torch.load(f"{folder}/checkpoint.pt", map_location="cpu")["step"]
    return done / (seconds[1] - seconds[0]), _gigabytes(usage)


def _gigabytes(usage: resource.struct_rusage) -> float:
    return usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


def _time_methods(options: _Options, flags: list[str], device: torch.device) -> None:
    # Whole runs go first, since a child's peak memory starts from its parent's.
    runs = {name: _whole_run(name, flags, options.steps) for name in options.algos if options.steps}
    a, b = torch.randn(128, 256, device=device), torch.randn(256, 256, device=device)
    jobs: dict[str, Callable[[], object]] = {"mm": lambda: torch.mm(a, b)}
    flops = {}
    first = script(options.algos[0])
    args = first.parse_args(flags)
    full = min(args.buffer_size, 10_000) if args.obs == "pixels" else args.buffer_size
    noise, sizes = make_noise(args), (max(full // 10, args.num_envs), max(full, args.num_envs))
    with closing(make_envs(args, noise)) as envs:
        small, large = (_filled_replay(first, envs, size, device) for size in sizes)
    for method in options.algos:
        module = script(method)
        shapes = envs.single_observation_space.shape, small.rows["action"].shape[1]
        with FlopCounterMode(display=False) as counter:
            module.Agent(*shapes, module.parse_args(flags), device).update(small.sample(args.batch_size))
        flops[method], agent = counter.get_total_flops(), module.Agent(*shapes, module.parse_args(flags), device)
        update = module.GraphedUpdate(agent) if args.cuda_graph else agent.update
        jobs[method] = lambda update=update: update(small.sample(args.batch_size))  # type: ignore[misc]
    jobs["full"] = lambda: update(large.sample(args.batch_size))
    times = _interleave(jobs, options.rounds, device)
    rate = 2 * 128 * 256 * 256 / times["mm"]
    print(
        f"\n{args.env_id}, {args.obs}, {device}, {args.threads} thread(s); mm at {np.median(rate) / 1e9:.0f} GFLOP/s\n"
    )
    print(f"| method | GFLOP | update, ms | ÷ floor | ÷ {options.algos[0]} | run, steps/s | run's peak memory, GB |")
    print("|---" * 7 + "|")
    for name in options.algos:
        over_floor, relative = np.median(times[name] * rate / flops[name]), times[name] / times[options.algos[0]]
        run = "{:.0f} | {:.2f}".format(*runs[name]) if runs else " | "
        update_time = f"{np.median(times[name]) * 1e3:.1f} | {over_floor:.2f} | {np.median(relative):.2f}"
        print(f"| {name} | {flops[name] / 1e9:.3f} | {update_time} | {run} |", flush=True)
    fuller = np.median(times["full"] / times[method])
    print(f"\n{method}'s update with {sizes[1]:,} transitions in replay ÷ with {sizes[0]:,}: {fuller:.3f}")
    with closing(Evaluator(args, noise)) as evaluator:
        start = time.perf_counter()
        evaluator(agent.act, {"": lambda obs: agent.encoder(obs.to(device))}, 0)
        print(f"One evaluation of {method}: {time.perf_counter() - start:.1f} s")
    print(f"Peak memory of this process: {_gigabytes(resource.getrusage(resource.RUSAGE_SELF)):.2f} GB")
    if device.type == "cuda":
        print(f"Peak GPU memory of this process: {torch.cuda.max_memory_allocated() / 1e9:.2f} GB")


def _time_simulation(args: Any, rounds: int) -> tuple[float, float, float]:
    """Seconds per step of ours and of the plain loop, both with the noise added, and the median ratio."""
    noise = make_noise(args)
    corrupt = noise.episode(np.random.default_rng(0))
    with closing(make_envs(args, noise)) as envs:
        from dm_control import suite  # only now, since make_envs chooses the renderer

        plain = [suite.load(*args.env_id.split("-"), task_kwargs={"random": i}) for i in range(args.num_envs)]
        envs.reset(seed=0)
        for env in plain:
            env.reset()
        spec, shape = plain[0].action_spec(), (20, *(envs.action_space.shape or ()))
        centre, radius, times = (spec.maximum + spec.minimum) / 2, (spec.maximum - spec.minimum) / 2, []
        for index in range(rounds):
            if index and index % (envs.metadata["episode_steps"] // 21) == 0:
                envs.reset()
                for env in plain:
                    env.reset()
            actions, ours, theirs = np.random.default_rng(index).uniform(-1, 1, shape), 0.0, 0.0
            start = time.perf_counter()
            for action in actions:
                ours += envs.step(action)[1].sum()
            middle = time.perf_counter()
            for action in actions:
                for env, row in zip(plain, action, strict=True):
                    for _ in range(args.action_repeat):
                        theirs += (step := env.step(centre + radius * row)).reward
                    if args.obs == "pixels":
                        clean = env.physics.render(args.image_size, args.image_size, camera_id=0).transpose(2, 0, 1)
                    else:
                        clean = np.concatenate(list(step.observation.values()), axis=None)
                    corrupt(clean)
            times.append(np.diff([start, middle, time.perf_counter()]) / (20 * args.num_envs))
            require(np.isclose(ours, theirs), f"The two loops of {args.env_id} earned different rewards.")
        for env in plain:
            env.physics.free()
    ours_times, plain_times = np.transpose(times)
    return float(np.median(ours_times)), float(np.median(plain_times)), float(np.median(plain_times / ours_times))


def _main() -> None:
    options, flags = tyro.cli(_Options, return_unknown_args=True, description=__doc__)
    flags = ["--env-id", "walker-walk", "--threads", "1", *flags]
    for method in options.algos:
        require(
            (ROOT / f"algos/{method}_continuous.py").exists(), f"--algos: there is no algos/{method}_continuous.py."
        )
        device = script(method).check_args(args := script(method).parse_args(flags))
    script(method).set_up_torch(args, device)
    _time_methods(options, flags, device)
    print("\n| task | our step, µs | plain loop, µs | times faster |\n|---|---|---|---|")
    ratios = []
    for env_id in options.sim_envs:
        ours, plain, ratio = _time_simulation(replace(args, env_id=env_id, action_repeat=None), options.rounds)
        print(f"| {env_id} | {ours * 1e6:.0f} | {plain * 1e6:.0f} | {ratio:.2f} |", flush=True)
        ratios.append(ratio)
    if ratios:
        print(f"| geometric mean | | | {np.exp(np.log(ratios).mean()):.2f} |")


if __name__ == "__main__":
    try:
        _main()
    except RunError as error:
        sys.exit(f"error: {error}")
