"""A run's folder: config.json, the checkpoint and its replay, eval.csv and TensorBoard's events."""

import csv
import hashlib
import io
import json
import os
import re
import shlex
import sys
import time
from contextlib import ExitStack, closing
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from ..backgrounds import fingerprint, require_disjoint, same_banks
from ..distractions import list_banks, make_noise
from ..errors import require
from ..flags import EnvArgs, spell
from .config import FORMAT, FREE_FLAGS, changes, from_json, read_config, to_json
from .storage import Storage, read_tensors
from .weights import load_weights, witness

_PIECE = 10_000  # rows of replay in a file; small pieces need little memory
_SHOWN = {"return": "return {:.0f}", "df": "DF {:.2f}", "return_ood": "OOD return {:.0f}", "df_ood": "OOD DF {:.2f}"}


class Run(ExitStack):
    """Nothing is written before `open`. Use `args` from here: they keep the noise that any stored weights know."""

    def __init__(self, args: Any, method: str, script: str):
        super().__init__()
        self.args = replace(args)
        self._method, self._script = method, Path(script)
        name = f"{args.env_id}__{args.exp_name[:99]}__{args.seed}__{time.strftime('%y%m%d-%H%M%S')}"
        self.folder = Path(args.run_dir or Path("runs", re.sub(r"[^\w.-]", "_", name) + "-" + os.urandom(3).hex()))
        self.first_step = 0
        self.evaluations: list[dict[str, Any]] = []
        self._pieces: list[tuple[int, int]] = []  # the ranges of replay rows that are on disk
        self._witness: dict[str, Any] = {}
        to_json(args)  # refuse at once what cannot be saved
        self.source = self.folder if self._begun() else args.load  # where the first weights come from, if anywhere
        if self.source:
            self._keep_noise(read_config(self.source))

    def _begun(self) -> bool:
        return (self.folder / "checkpoint.pt").exists() or (self.folder / "eval.csv").exists()

    def _keep_noise(self, source: dict[str, Any]) -> None:
        args, before = self.args, from_json(EnvArgs, source["args"])
        redrawn = args.noise_seed is None and args.seed != before.seed_of_noise and "noise_seed" not in args.unused()
        if args.load and redrawn:
            args.noise_seed = before.seed_of_noise
        if args.has_bank and before.has_bank:
            if self._begun() or _holds_its_clips(args.background_dir, before, source):
                args.bank_version = before.bank_version
            else:
                meant = args.total_timesteps and args.background_dir != before.background_dir  # to train on new ones
                remedy = "Give those, and others as --eval-background-dir. To train on others, give their own folder"
                require(meant, f"--background-dir is not the clips that trained {args.load}. {remedy}.")
        while args.eval_background_dir and source and not self._begun():  # held out from every earlier training too
            seen = source.get("clips", [])[:1] == [fingerprint(args.eval_background_dir)]
            require(not seen, f"--eval-background-dir is not held out: {args.load} trained on it. Use separate clips.")
            require_disjoint(source["args"]["background_dir"] or "", args.eval_background_dir)
            source = source.get("loaded", {})

    def open(self, agent: Any, replay: Any, envs: Any, evaluator: Any) -> None:
        """Lock the folder, and begin the run or resume it. The agent and the replay are saved from here on."""
        self._agent, self._replay = agent, replay
        config: dict = {"format": FORMAT, "method": self._method, "args": to_json(self.args)}
        config |= {"backgrounds": evaluator.backgrounds, "clips": evaluator.folders}
        if self.args.load and not self._begun():
            config["loaded"] = read_config(self.args.load) | {"step": self._load(self.args.load)["step"]}
        self._storage = self.enter_context(closing(Storage(self.folder)))
        origin = {
            "renderer": envs.metadata.get("renderer", "none"),
            "background_share": envs.metadata.get("background_share"),
            "replay_device": replay.ends.device.type,
            "script_sha256": hashlib.sha256(self._script.read_bytes()).hexdigest(),
            "versions": {name: version(name) for name in ("torch", "numpy", "gymnasium", "mujoco", "dm_control")},
            "device": torch.cuda.get_device_name(agent.device) if agent.device.type == "cuda" else "cpu",
        }
        self._config = self._same_run(config) if (self.folder / "config.json").exists() else config | origin
        if self._begun():
            self._resume()
        changed = [key for key in origin if origin[key] != self._config.get(key, origin[key])]
        if changed and self.first_step < self.args.total_timesteps:
            print(f"Resuming with another {', '.join(changed)}, which config.json records")
            self._config.setdefault("resumed", []).append({"step": self.first_step, **origin})
        self._write_config()
        purge_step = self.first_step + 1 if self.evaluations else 0  # hides what was logged after the checkpoint
        self.writer = self.enter_context(SummaryWriter(self.folder, purge_step=purge_step))
        if not self._begun():
            self.save(0)  # before any result, so that results without a checkpoint are never taken for a new run
        self._write_evaluations()
        self._greet(origin)

    def _greet(self, origin: dict[str, Any]) -> None:
        first, last = self.first_step, self.args.total_timesteps
        print(f"{self._method} on {self.args.env_id}, {self._agent.device}: steps {first:,} to {last:,}")
        if Path(sys.argv[0]).resolve() == self._script.resolve():
            folder = [] if self.args.run_dir else ["--run-dir", str(self.folder)]
            print(f"To resume: {shlex.join([*sys.orig_argv, *folder])}")
        if share := origin["background_share"]:
            print(f"The background replaces {share:.1%} of a frame")
        print(f"Replay is on {origin['replay_device']}. OpenGL renderer: {origin['renderer']}", flush=True)
        self.bar = self.enter_context(tqdm(total=last, initial=first, unit="step", smoothing=0, delay=1, disable=None))
        self._first_time = time.monotonic()

    def _same_run(self, config: dict[str, Any]) -> dict[str, Any]:
        """Refuse a folder that holds another run. Returns its config, with the flags that may change brought in."""
        saved = read_config(self.folder)
        stranger = f"{self.folder} holds a run of {saved['method']}, not {self._method}"
        require(saved["method"] == self._method, f"{stranger}. Use its script, or --load it into another folder.")
        before = from_json(type(self.args), saved["args"])
        free = {*FREE_FLAGS, "background_dir", "eval_background_dir", "bank_version"}  # a bank is known by its content
        differences = ", ".join(
            f"{spell(name)} was {getattr(before, name)}, not {value}"
            for name, value in changes(before, self.args).items()
            if name not in {*free, *before.unused(), *self.args.unused()}  # such as the camera of a state run's video
        )
        require(not differences, f"{self.folder} holds another run: {differences}. Match it, or give a new --run-dir.")
        same = same_banks(saved.get("backgrounds", []), config["backgrounds"], before.bank_version)
        require(same, f"The backgrounds of {self.folder} have changed. Give the clips in its config.json.")
        return saved | {"args": config["args"]}

    def _load(self, folder: Path) -> dict[str, Any]:
        checkpoint = load_weights(self._agent, folder)
        self._witness = checkpoint.get("witness", {})
        print(f"Loaded the weights of {folder} at step {checkpoint['step']:,}")
        return checkpoint

    def _resume(self) -> None:
        checkpoint = self._load(self.folder)
        self.first_step = step = checkpoint["step"]
        self.evaluations, self._pieces = checkpoint["evaluations"], checkpoint["pieces"]
        left = self.args.total_timesteps - step
        require(left >= 0, f"{self.folder} is past --total-timesteps, at {step}. Raise it, or use --load.")
        extensible = self._pieces or not step or not left
        require(extensible, f"{self.folder} finished without --keep-replay. Start anew from its weights with --load.")
        for name, optimizer in self._agent.optimizers.items():  # the state, but not the settings of another device
            optimizer.load_state_dict(optimizer.state_dict() | {"state": checkpoint["optimizers"][name]})
        for start, _ in self._pieces if left else []:
            self._replay.row_count = start
            self._replay.append(read_tensors(self.folder / f"replay-{start}.pt"))
        if "compiled" in self._config:  # what a killed run noted beyond its checkpoint was never saved
            self._config["compiled"] = [[a, min(b, step)] for a, b in self._config["compiled"] if a < step]

    def save(self, step: int) -> None:
        """Write the new replay rows, then the checkpoint that names them, and only then delete what is stale."""
        agent, replay = self._agent, self._replay
        finite = all(parameter.isfinite().all() for parameter in agent.parameters())
        require(finite, f"The weights are not finite at step {step}. Lower --learning-rate or the noise.")
        self.writer.flush()
        if getattr(agent.learn, "is_compiled", False):
            earlier = [leg for leg in self._config.get("compiled", []) if leg[0] < self.first_step]
            self._config["compiled"] = [*earlier, [self.first_step, step]]
            self._write_config()
        if replay.transition_count:
            self._witness = witness(agent, replay.sample(16, torch.Generator()).obs.contiguous())
        if step < self.args.total_timesteps or self.args.keep_replay:
            self._save_replay()
        elif step > self.first_step:  # it has finished, and this is no mere rerun
            self._pieces = []
        checkpoint = {"step": step, "evaluations": self.evaluations, "pieces": self._pieces, "witness": self._witness}
        checkpoint["optimizers"] = {name: each.state_dict()["state"] for name, each in agent.optimizers.items()}
        self._storage.write_tensors("checkpoint.pt", checkpoint | {"agent": agent.state_dict()})
        for path in self.folder.glob("replay-*.pt"):
            if path.name not in {f"replay-{start}.pt" for start, _ in self._pieces}:
                self._storage.delete(path.name)
        if step == self.args.total_timesteps and self.evaluations:
            self.bar.close()
            print(f"Finished. The results are in {self.folder / 'eval.csv'}")

    def _save_replay(self) -> None:
        replay = self._replay
        oldest = replay.row_count - replay.size
        self._pieces = [(start, end) for start, end in self._pieces if end > oldest]
        for start in range(max(oldest, self._pieces[-1][1] if self._pieces else 0), replay.row_count, _PIECE):
            self._pieces.append((start, min(start + _PIECE, replay.row_count)))
            index = torch.arange(*self._pieces[-1]) % replay.size
            self._storage.write_tensors(f"replay-{start}.pt", {name: x[index].cpu() for name, x in replay.rows.items()})

    def record(self, step: int, row: dict[str, float | None]) -> None:
        """An evaluation goes to eval.csv, TensorBoard and the terminal."""
        self.evaluations.append({"step": step, **row})
        self._write_evaluations()
        known = {name: value for name, value in row.items() if value is not None}
        for name, value in known.items():
            self.writer.add_scalar(f"eval/{name}", value, step)
        summary = ", ".join(text.format(known[name]) for name, text in _SHOWN.items() if name in known)
        self.bar.set_postfix_str(summary)
        if self.bar.disable:  # in a log file
            speed = self.speed(step)
            left = f", {tqdm.format_interval((self.bar.total - step) / speed)} left" if speed else ""
            print(f"step {step:,} of {self.bar.total:,}: {summary}{left}", flush=True)

    def speed(self, step: int) -> float:
        """In steps per second."""
        return (step - self.first_step) / (time.monotonic() - self._first_time)

    def _write_config(self) -> None:
        self._storage.write("config.json", json.dumps(self._config, indent=1).encode())

    def _write_evaluations(self) -> None:
        """The last row names the columns. A cell is empty where its value is None, or an older row lacks it."""
        text = io.StringIO()
        if self.evaluations:
            table = csv.DictWriter(text, list(self.evaluations[-1]), lineterminator="\n")
            table.writeheader()
            table.writerows(self.evaluations)
        self._storage.write("eval.csv", text.getvalue().encode())


def _holds_its_clips(folder: str | None, args: EnvArgs, config: dict[str, Any]) -> bool:
    """Whether the folder gives the bank that trained this run."""
    banks = list_banks([make_noise(replace(args, background_dir=folder))])
    return same_banks(config["backgrounds"][:1], banks, args.bank_version)
