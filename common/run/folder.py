"""A run's folder: config.json, the checkpoint and its replay, eval.csv and TensorBoard's events."""

import csv
import inspect
import io
import json
import os
import re
import shlex
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from ..backgrounds import same_banks
from ..contract import AnyAgent, AnyReplay, require_contract
from ..envs import Envs
from ..errors import RunError, require, warn
from ..evaluation import Evaluator
from ..faster import is_compiled
from ..flags import spell
from ..source import running_hash
from .clips import keep_noise
from .config import FORMAT, FREE_FLAGS, changes, from_json, read_config, to_json
from .pieces import Pieces
from .state import State
from .storage import Storage, read_tensors
from .weights import load_weights, witness

_SHOWN = {"return": "return {:.0f}", "df": "DF {:.2f}", "return_ood": "OOD return {:.0f}", "df_ood": "OOD DF {:.2f}"}
_LIBRARIES = ["torch", "numpy", "gymnasium", "mujoco", "dm_control"]  # whose versions config.json records


class Run(ExitStack):
    """Nothing is written before `open`. Use `args` from here: they keep the noise that any stored weights know."""

    def __init__(self, args: Any, method: str, script: str):
        super().__init__()
        to_json(args)  # refuse at once what cannot be saved
        self.args = replace(args)
        self.folder = Path(args.run_dir) if args.run_dir else _new_folder(args)
        self.first_step = 0
        self.evaluations: list[dict[str, Any]] = []
        self.source = self.folder if self._begun() else args.load  # where the first weights come from, if anywhere
        self._method = method
        self._script = Path(script).resolve()
        self._script_hash = running_hash(script)
        self._witness: dict[str, Any] = {}
        self._saved_state: dict[str, Any] = {}
        if self.source:
            keep_noise(self.args, read_config(self.source), self._begun())

    def _begun(self) -> bool:
        return (self.folder / "checkpoint.pt").exists() or (self.folder / "eval.csv").exists()

    def open(
        self, agent: AnyAgent, replay: AnyReplay, envs: Envs, evaluator: Evaluator, not_saved: Sequence[str] = ()
    ) -> None:
        """Lock the folder, and begin the run or resume it. `not_saved` names what a resume may start afresh."""
        require_contract(agent, AnyAgent)
        require_contract(replay, AnyReplay)
        self._agent = agent
        self._replay = replay
        self._evaluator = evaluator
        config: dict[str, Any] = {
            "format": FORMAT,
            "method": self._method,
            "script": str(self._script),
            "args": to_json(self.args),
            "shapes": {"obs": envs.single_observation_space.shape, "action": envs.single_action_space.shape},
            "backgrounds": evaluator.backgrounds,
            "clips": evaluator.folders,
        }
        if self.args.load and not self._begun():
            loaded_step = self._load(self.args.load)["step"]
            config["loaded"] = read_config(self.args.load) | {"step": loaded_step}
        self._state = State(agent, replay, envs, not_saved)
        self._storage = self.enter_context(closing(Storage(self.folder)))
        self._pieces = Pieces(replay, self._storage)

        origin = self._origin(envs)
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

    def _origin(self, envs: Envs) -> dict[str, Any]:
        """What may differ between the process that begins a run and one that resumes it."""
        device = self._agent.device
        return {
            "renderer": envs.metadata.get("renderer", "none"),
            "background_share": envs.metadata.get("background_share"),
            "replay_device": next(iter(self._replay.rows.values())).device.type,
            "script_sha256": self._script_hash,
            "versions": {name: version(name) for name in _LIBRARIES},
            "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
        }

    def _greet(self, origin: dict[str, Any]) -> None:
        first, last = self.first_step, self.args.total_timesteps
        print(f"{self._method} on {self.args.env_id}, {self._agent.device}: steps {first:,} to {last:,}")
        if Path(sys.argv[0]).resolve() == self._script:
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
        if saved["method"] != self._method:
            raise RunError(
                f"{self.folder} holds a run of {saved['method']}, not {self._method}. "
                "Use its script, or --load it into another folder."
            )
        before = from_json(type(self.args), saved["args"])
        free = {*FREE_FLAGS, "background_dir", "eval_background_dir", "bank_version"}  # a bank is known by its content
        free |= {*before.unused(), *self.args.unused()}  # such as the camera of a state run's video
        differences = ", ".join(
            f"{spell(name)} was {getattr(before, name)}, not {value}"
            for name, value in changes(before, self.args).items()
            if name not in free
        )
        if differences:
            raise RunError(f"{self.folder} holds another run: {differences}. Match it, or give a new --run-dir.")
        if not same_banks(saved.get("backgrounds", []), config["backgrounds"], before.bank_version):
            raise RunError(f"The backgrounds of {self.folder} have changed. Give the clips in its config.json.")
        return saved | {"args": config["args"]}

    def _load(self, folder: Path) -> dict[str, Any]:
        checkpoint = load_weights(self._agent, folder)
        self._witness = checkpoint.get("witness", {})
        print(f"Loaded the weights of {folder} at step {checkpoint['step']:,}")
        return checkpoint

    def _resume(self) -> None:
        self._saved_state = read_tensors(self.folder / "checkpoint.pt").get("state", {})
        lost = self._restore_state(with_replay=False)  # first, as it may bear on what the weights compute
        try:
            checkpoint = self._load(self.folder)
        except RunError as error:
            if self._saved_state.get("lost"):  # such as a layer that training added
                raise self._refusal(lost) from error
            raise
        self.first_step = step = checkpoint["step"]
        self.evaluations = checkpoint["evaluations"]
        self._pieces.ranges = checkpoint["pieces"]
        if step > self.args.total_timesteps:
            raise RunError(f"{self.folder} is past --total-timesteps, at {step}. Raise it, or use --load.")
        for name, optimizer in self._agent.optimizers.items():
            if name not in checkpoint["optimizers"]:
                raise RunError(f"{self.folder} was trained without the optimiser {name!r}. Start anew with --load.")
            _load_moments(optimizer, checkpoint["optimizers"][name])
        if "compiled" in self._config:  # what a killed run noted beyond its checkpoint was never saved
            legs = self._config["compiled"]
            self._config["compiled"] = [[start, min(end, step)] for start, end in legs if start < step]
        if step == self.args.total_timesteps:
            return

        if step and not self._pieces.ranges:
            raise RunError(f"{self.folder} finished without --keep-replay. Start anew from its weights with --load.")
        self._pieces.read()
        lost = self._restore_state(with_replay=True) + self._altered_rows()
        if lost:
            raise self._refusal(lost)
        self._drop_last_evaluation_if_extra()
        if step:
            self.push(self._explain_unset_variable)

    def _refusal(self, lost: list[str]) -> RunError:
        return RunError(f"{self.folder} cannot be resumed, because {_explain(lost)}")

    def _explain_unset_variable(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """A variable that the loop sets only once cannot be watched, but a resumed run fails where it needs it."""
        if isinstance(error, UnboundLocalError):
            raise self._refusal(re.findall(r"'(\w+)'", str(error))) from error

    def _restore_state(self, with_replay: bool) -> list[str]:
        return self._state.restore(self._saved_state, with_replay) if self._saved_state else []

    def _altered_rows(self) -> list[str]:
        return [name for name in self._pieces.altered() if not self._state.is_exempt(name)]

    def _drop_last_evaluation_if_extra(self) -> None:
        """A run is also evaluated where it ends. Once it goes on, that row is one that an unbroken run lacks."""
        periods = [row["step"] // self.args.eval_frequency for row in self.evaluations]
        if len(periods) > 1 and periods[-1] == periods[-2]:
            self.evaluations.pop()

    def watch_variables(self) -> None:
        """Call this first in the training loop. A resume is refused if the caller's variables have changed since."""
        if not self._state.is_watching:
            self._restore_state(with_replay=True)  # again, over whatever the script has set since `open`
            self._state.watch(inspect.stack(0)[1].frame)

    def save(self, step: int) -> None:
        """Write the new replay rows, then the checkpoint that names them, and only then delete what is stale."""
        weights = self._agent.state_dict(keep_vars=True).values()
        is_finite = all(weight.isfinite().all() for weight in weights if isinstance(weight, torch.nn.Parameter))
        require(is_finite, f"The weights are not finite at step {step}. Lower --learning-rate or the noise.")
        self.writer.flush()
        if step > self.first_step:
            self._note_training(step)
        checkpoint = {
            "step": step,
            "agent": self._agent.state_dict(),
            "optimizers": {name: each.state_dict()["state"] for name, each in self._agent.optimizers.items()},
            "evaluations": self.evaluations,
            "pieces": self._pieces.ranges,
            "witness": self._witness,
            "state": self._saved_state,
        }
        self._storage.write_tensors("checkpoint.pt", checkpoint)
        self._pieces.delete_stale()
        if step == self.args.total_timesteps and self.evaluations:
            self.bar.close()
            print(f"Finished. The results are in {self.folder / 'eval.csv'}")

    def _note_training(self, step: int) -> None:
        """Bring up to date all that a checkpoint holds besides the weights and Adam's moments."""
        if is_compiled(self._agent):
            earlier_legs = [leg for leg in self._config.get("compiled", []) if leg[0] < self.first_step]
            self._config["compiled"] = [*earlier_legs, [self.first_step, step]]
            self._write_config()
        obs = self._witness.get("obs", self._evaluator.examples)
        if obs is not None:
            self._witness = witness(self._agent, obs)

        may_go_on = step < self.args.total_timesteps or self.args.keep_replay
        self._saved_state = self._state.capture(with_replay=may_go_on)
        if not may_go_on:
            self._pieces.ranges = []
            return
        self._saved_state["lost"] += self._altered_rows()
        self._pieces.write_new()
        if self._saved_state["lost"]:
            warn(f"if this run is stopped, it cannot be resumed, because {_explain(self._saved_state['lost'])}")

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


def _new_folder(args: Any) -> Path:
    name = f"{args.env_id}__{args.exp_name[:99]}__{args.seed}__{time.strftime('%y%m%d-%H%M%S')}"
    safe_name = re.sub(r"[^\w.-]", "_", name)
    return Path("runs", f"{safe_name}-{os.urandom(3).hex()}")


def _load_moments(optimizer: torch.optim.Optimizer, moments: dict) -> None:
    """load_state_dict puts them on the right device. But it replaces two containers that the script may refer to."""
    state, groups = optimizer.state, optimizer.param_groups
    optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
    state.update(optimizer.state)
    optimizer.state, optimizer.param_groups = state, groups


def _explain(lost: list[str]) -> str:
    return (
        f"training changes what no checkpoint holds: {', '.join(lost)}. Make each an attribute of the agent or the "
        "replay in its __init__, change it in place from then on, and start a new run. If one has no bearing on "
        "learning, add its name to NOT_SAVED in the script."
    )
