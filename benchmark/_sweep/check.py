"""Let the scripts refuse a sweep's flags before it starts.

Standard input has each command's word count and then its words, NUL-separated. The first argument says where the runs
will go (here, cluster or nowhere), and so what can be checked. The others are the tasks.
"""

import functools
import importlib
import itertools
import re
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

sys.path.insert(1, str(Path(__file__).resolve().parents[1]))  # finds _shared
from _shared import script

from common import EnvArgs, Noise, RunError, make_envs, make_noise, require
from common.backgrounds import require_disjoint


def _check_flags(module: Any, flags: list[str], where: str) -> Any:
    args = module.parse_args(flags)
    if where != "here":  # the runs may be for a machine with other devices
        require(re.fullmatch(r"auto|cpu|cuda(:\d+)?", args.device), "--device takes auto, cpu, cuda or cuda:N.")
        args = replace(args, device="cpu", cuda_graph=False)
    module.check_args(args)
    return args


@functools.cache
def _check_backgrounds(train: str, held_out: str | None) -> None:
    for stream, folder in {"train": train, "ood": held_out}.items():
        if folder:
            make_noise(EnvArgs(noise="video", background_dir=folder, background_frames=2), stream)
    if held_out:
        require_disjoint(train, held_out)


def _main(where: str, *env_ids: str) -> None:
    kinds = {EnvArgs(env_id).is_dmc: env_id for env_id in env_ids}.values()  # flags are valid per kind of task
    words = iter(sys.stdin.read().split("\0")[:-1])
    trial = EnvArgs(num_envs=1)
    observed = trial.obs
    for count in words:
        path, *flags = itertools.islice(words, int(count))
        compiled = Path(path).name == "compiled.py"
        if compiled:
            path, *flags = flags
        module = script(Path(path).stem.removesuffix("_continuous"))
        if not hasattr(module, "check_args"):  # a user's script may be built differently
            continue
        for env_id in kinds:
            args = _check_flags(module, [*flags, "--env-id", env_id], where)
            if where == "here" and compiled:
                device = torch.device(args.device.replace("auto", "cpu"))
                importlib.import_module("_compiler").require_toolchain(device)
            if where == "here" and args.is_dmc and (args.obs == "pixels" or args.capture_video):  # try the renderer too
                trial = replace(trial, obs=args.obs, capture_video=args.capture_video)
            if args.background_dir and where != "nowhere":
                _check_backgrounds(args.background_dir, args.eval_background_dir)
            observed = args.obs
    for env_id in sorted(env_ids, key=lambda name: "escape" not in name):  # the task that renders goes first
        task = replace(trial, env_id=env_id)
        make_envs(task if task.is_dmc else replace(task, obs=observed), Noise()).close()


if __name__ == "__main__":
    try:
        _main(*sys.argv[1:])
    except RunError as error:
        sys.exit(f"error: {error}")
