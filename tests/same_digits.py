"""Run a commit and the working tree side by side, and compare their weights and evaluations digit by digit."""

import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
import torch
import tyro

_ROOT = Path(__file__).resolve().parents[1]
_FLAGS = "--action-repeat 25 --num-envs 2 --learning-starts 40 --batch-size 16 --hidden-dim 32 --eval-episodes 2"
_FLAGS += " --eval-frequency 80 --total-timesteps 160 --device cpu --threads 1"
_CASES = [
    *("sac", "deepmdp", "dbc", "rdbc", "mico", "simsr", "rap"),
    *(f"{method} --isolated" for method in ("deepmdp", "dbc", "mico", "simsr", "rap")),
    *(f"{method} --isolated --isolated-zp --target-trick --rp-coef 1" for method in ("dbc", "rdbc", "simsr", "rap")),
    *(f"{method} --metric-coef 0 --rp-coef 1" for method in ("dbc", "simsr", "rap")),
    "sac --env-id walker-walk --noise projection --eval-noise-std 3 --layer-norm",
    "sac --env-id Pendulum-v1 --noise-mean 2 --buffer-size 50",
    "deepmdp --zp-coef 0 --noise none",
    "rdbc --deterministic-model --metric-loss huber --layer-norm",
    "mico --no-target-trick",
    "simsr --basic --zp-coef 0",
    "simsr --ensemble-size 3 --rp-coef 1",
    "simsr --obs pixels --image-size 16 --image-shift 2 --shadow-size 16 --action-repeat 100",
]
_DRIVER = """
import importlib, sys
importlib.import_module("common.tasks").import_suite("the last case")
for index, case in enumerate(sys.argv[3:]):
    method, *flags = case.split()
    script = importlib.import_module(f"algos.{method}_continuous")
    script.main(script.parse_args([*sys.argv[2].split(), *flags, "--run-dir", f"{sys.argv[1]}/{index}"]))
"""


def _differences(old: Path, new: Path) -> list[str]:
    """The weights, and the columns of `old`'s eval.csv, if `new` has other ones."""
    before, after = (torch.load(each / "checkpoint.pt", weights_only=True)["agent"] for each in (old, new))
    old_rows, new_rows = (pd.read_csv(each / "eval.csv", dtype=str) for each in (old, new))
    same_weights = before.keys() == after.keys() and all(before[name].equal(after[name]) for name in before)
    return ["weights"] * (not same_weights) + [name for name in old_rows if not old_rows[name].equals(new_rows[name])]


def _main(commit: str = "HEAD") -> None:
    with tempfile.TemporaryDirectory() as scratch:
        archive = subprocess.run(["git", "archive", commit, "algos", "common"], cwd=_ROOT, stdout=subprocess.PIPE)
        if archive.returncode:
            sys.exit(f"error: git cannot read {commit}. Give a commit of this clone, or fetch its history.")
        subprocess.run(["tar", "-x"], input=archive.stdout, cwd=scratch, check=True)
        sides = []
        for name, tree in {"old": Path(scratch), "new": _ROOT}.items():
            command = [sys.executable, "-c", _DRIVER, f"{scratch}/{name}", _FLAGS, *_CASES]
            sides.append(subprocess.Popen(command, cwd=tree, stdout=subprocess.DEVNULL))
        if any([side.wait() for side in sides]):  # noqa: C419  # wait for both
            sys.exit("error: a run failed; see its message above.")
        folders = {case: (Path(scratch, "old", str(i)), Path(scratch, "new", str(i))) for i, case in enumerate(_CASES)}
        different = {case: found for case in _CASES if (found := _differences(*folders[case]))}
    for case, found in different.items():
        print(f"{case} differs in {', '.join(found)}")
    print(f"{len(_CASES) - len(different)} of {len(_CASES)} runs have the digits of {commit}.")
    sys.exit(bool(different))


if __name__ == "__main__":
    tyro.cli(_main, description=__doc__)
