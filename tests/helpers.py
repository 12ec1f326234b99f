"""Small builders that the tests share."""

import csv
import importlib.util
import os
import shlex
import subprocess
import sys
import time
import uuid
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).resolve().parents[1]
METHODS = ["sac", "deepmdp", "dbc", "rdbc", "mico", "simsr", "rap"]
METRIC_METHODS = METHODS[2:]
REHEARSING = bool(os.environ.get("REHEARSE_ON_CPU"))  # gpu_check.py --rehearse
# Two environments with episodes of 20 steps: a boundary every 40 steps, and updates from step 40.
TINY = (
    "--action-repeat 50 --num-envs 2 --learning-starts 40 --batch-size 8 --hidden-dim 16 --eval-episodes 2 "
    "--eval-frequency 80 --checkpoint-frequency 40 --total-timesteps 160 --device cpu --threads 1"
)
PIXELS = "--obs pixels --image-size 16 --action-repeat 200 --learning-starts 10 --eval-episodes 1"
PIXELS += " --checkpoint-frequency 10 --eval-frequency 20 --total-timesteps 30 --shadow-size 16"


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def script(method):
    return importlib.import_module(f"algos.{method}_continuous")


def edited_copy(method, folder, monkeypatch, edits, name="mine"):
    """A copy of a script with each key replaced by its value, which `script(name)` then gives."""
    source = (ROOT / f"algos/{method}_continuous.py").read_text()
    for old, new in edits.items():
        assert source.count(old) == 1, old
        source = source.replace(old, new)
    (folder / f"{name}_continuous.py").write_text(source)
    return import_file(folder / f"{name}_continuous.py", monkeypatch)


def import_file(path, monkeypatch):
    """Import a script as if it lay in algos/."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # or an edit within the same second could go unseen
    own_name = f"algos.{path.stem}_{uuid.uuid4().hex}"  # Dynamo remembers a module by its name
    spec = importlib.util.spec_from_file_location(own_name, path)
    module = importlib.util.module_from_spec(spec)
    for name in (own_name, f"algos.{path.stem}"):
        monkeypatch.setitem(sys.modules, name, module)
    spec.loader.exec_module(module)
    return module


def crash_at_update(monkeypatch, method, count):
    update, calls = script(method).Agent.update, iter(range(1, 10**9))

    def failing(agent, batch):
        if next(calls) == count:
            raise KeyboardInterrupt
        return update(agent, batch)

    monkeypatch.setattr(script(method).Agent, "update", failing)


def parse(method, flags="", *more):
    return script(method).parse_args([*shlex.split(flags), *map(str, more)])


def train(method, folder, flags="", *more):
    """A tiny run in this process."""
    return script(method).main(parse(method, f"{TINY} {flags}", *more, "--run-dir", folder))


def command(method, flags="", *more):
    return [sys.executable, str(ROOT / f"algos/{method}_continuous.py"), *shlex.split(flags), *map(str, more)]


def run(words, **options):
    return subprocess.run(list(map(str, words)), capture_output=True, text=True, timeout=600, **options)


def make_agent(method, flags="", device="cpu"):
    """An agent for 12 state values or 32×32 pixels, and 3 action dimensions."""
    args = parse(method, flags)
    return script(method).Agent((3, 3, 32, 32) if args.obs == "pixels" else (1, 12), 3, args, torch.device(device))


def reseed(agent, seed):
    agent.rng.manual_seed(seed)
    torch.manual_seed(seed + 1)


def make_batch(method, pixels=False, device="cpu", seed=0):
    rng = torch.Generator().manual_seed(seed)
    obs = torch.randn(2, 8, 1, 12, generator=rng)
    if pixels:
        obs = torch.randint(256, (2, 8, 3, 3, 32, 32), generator=rng, dtype=torch.uint8)
    action, reward = torch.rand(8, 3, generator=rng) * 2 - 1, torch.rand(8, generator=rng)
    parts = obs[0], action, reward, torch.zeros(8, dtype=torch.bool), obs[1]
    return script(method).Batch(*(part.to(device) for part in parts))


def checkpoint(folder):
    return torch.load(Path(folder, "checkpoint.pt"), weights_only=True, map_location="cpu")


def evaluations(folder):
    with Path(folder, "eval.csv").open() as file:
        return list(csv.DictReader(file))


def assert_same_run(folder, other):
    torch.testing.assert_close(checkpoint(folder)["agent"], checkpoint(other)["agent"], rtol=0, atol=0)
    assert Path(folder, "eval.csv").read_text() == Path(other, "eval.csv").read_text()


def kill_after_a_checkpoint(words, folder, **options):
    """Start a run, and SIGKILL it once it has saved some training. Returns what it printed."""
    with subprocess.Popen(list(map(str, words)), stdout=subprocess.PIPE, text=True, **options) as process:
        wait_for(lambda: len(list(folder.glob("replay-*"))) > 2 or process.poll() is not None, 400)
        process.kill()
        printed = process.stdout.read()
    assert process.returncode == -9
    return printed


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.03)
