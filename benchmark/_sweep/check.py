"""Let the scripts refuse a sweep's flags before it starts. Then print how many of its runs fit in memory, and
whether they all stay on the CPU.

Standard input has each command's word count and then its words, NUL-separated. The first argument says where the runs
will go (here, cluster or nowhere), and so what can be checked. The others are the tasks.
"""

import contextlib
import functools
import itertools
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

sys.path.insert(1, str(Path(__file__).resolve().parents[1]))  # finds _shared
from _shared import ROOT, import_script

from common import EnvArgs, Noise, RunError, make_envs, make_noise, plain_errors, require
from common.backgrounds import require_disjoint
from common.device import MEMORY, pick_device


def _check_flags(module: Any, flags: list[str], where: str) -> Any:
    sys.argv[0] = module.__file__  # which tyro's message names
    try:
        args = module.parse_args(flags)
        module.check_args(args)
    except (SystemExit, Exception) as error:  # a script elsewhere may have a RunError of its own
        cause: object = error
        if isinstance(error, SystemExit):
            cause = "see above. Give a flag that some methods lack in the study's algos, or narrow them with --algos."
        raise RunError(f"{Path(module.__file__).name} refuses its flags: {cause}") from error
    if where == "here":  # otherwise the runs may be for a machine with other devices
        pick_device(args)
    require(re.fullmatch(r"auto|cpu|cuda(:\d+)?", args.device), "--device takes auto, cpu, cuda or cuda:N.")
    return args


@functools.cache
def _import_as_a_run_would(path: Path) -> Any:
    """This process has found common/ already, so a script outside algos/ is first tried in a process of its own."""
    if path.resolve().parent != ROOT / "algos":
        code = "import os, runpy, sys; sys.path[0] = os.path.dirname(sys.argv[1]); runpy.run_path(sys.argv[1])"
        trial = subprocess.run([sys.executable, "-c", code, path.resolve()], capture_output=True, text=True)
        if "No module named 'common'" in trial.stderr:
            raise RunError(f"{path} cannot find common/. Copy that folder beside it, or install the project.")
    return import_script(path)


@functools.cache
def _check_backgrounds(train: str | None, held_out: str | None) -> None:
    for stream, folder in {"train": train, "ood": held_out}.items():
        if folder:
            make_noise(EnvArgs(noise="video", background_dir=folder, background_frames=2), stream)
    if train and held_out:
        require_disjoint(train, held_out)


def _bytes(args: Any) -> float:
    """Roughly what a run takes: its replay, and 1 GB for the rest, or on pixels 3."""
    rows = min(args.buffer_size, args.total_timesteps) * (1 if args.is_dmc else 2)  # any step may end an episode
    return rows * 3 * args.image_size**2 + 3e9 if args.obs == "pixels" else rows * 4 * args.noise_dim + 1e9


def _check(where: str, *env_ids: str) -> list[Any]:
    kinds = {EnvArgs(env_id).is_dmc: env_id for env_id in env_ids}.values()  # flags are valid per kind of task
    words = iter(sys.stdin.read().split("\0")[:-1])
    runs = []
    for count in words:
        path, *flags = itertools.islice(words, int(count))
        module = _import_as_a_run_would(Path(path))
        if hasattr(module, "check_args"):  # a user's script may be built differently
            runs += [_check_flags(module, [*flags, "--env-id", env_id], where) for env_id in kinds]
    trial = EnvArgs(num_envs=1)
    for args in runs:
        if where == "here" and args.is_dmc and (args.obs == "pixels" or args.capture_video):  # try the renderer too
            trial = replace(trial, obs=args.obs, capture_video=args.capture_video)
        if where != "nowhere":
            _check_backgrounds(args.background_dir, args.eval_background_dir)
    for env_id in sorted(env_ids, key=lambda name: "escape" not in name):  # the task that renders goes first
        task = replace(trial, env_id=env_id)
        make_envs(task if task.is_dmc or not runs else replace(task, obs=runs[-1].obs), Noise()).close()
    return runs


if __name__ == "__main__":
    with plain_errors(), contextlib.redirect_stdout(sys.stderr):
        checked = _check(*sys.argv[1:])
    print(max(1, int(MEMORY // max(map(_bytes, checked), default=1e6))))
    print("cpu" if {args.device for args in checked} == {"cpu"} else "any")
