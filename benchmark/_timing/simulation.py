"""Time our simulation against a plain dm_control loop."""

import time
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from common import make_envs, make_noise, require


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
        spec = plain[0].action_spec()
        shape = (20, *(envs.action_space.shape or ()))
        centre, radius = (spec.maximum + spec.minimum) / 2, (spec.maximum - spec.minimum) / 2
        times = []
        for index in range(rounds):
            if index and index % (envs.metadata["episode_steps"] // 21) == 0:
                envs.reset()
                for env in plain:
                    env.reset()
            actions = np.random.default_rng(index).uniform(-1, 1, shape)
            ours = theirs = 0.0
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


def print_table(args: Any, env_ids: list[str], rounds: int) -> None:
    print("\n| task | our step, µs | plain loop, µs | times faster |\n|---|---|---|---|")
    ratios = []
    for env_id in env_ids:
        ours, plain, ratio = _time_simulation(replace(args, env_id=env_id, action_repeat=None), rounds)
        print(f"| {env_id} | {ours * 1e6:.0f} | {plain * 1e6:.0f} | {ratio:.2f} |", flush=True)
        ratios.append(ratio)
    print(f"| geometric mean | | | {np.exp(np.log(ratios).mean()):.2f} |")
