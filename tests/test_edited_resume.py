"""An edited script resumes to the unbroken run's result, or refuses to resume and names what would be lost."""

import hashlib
import random
import shutil
import sys

import numpy as np
import pytest
import torch
from _report import results
from helpers import ROOT, assert_same_run, checkpoint, edited_copy, import_file, run, script, train

from common import Run, RunError
from common.run.config import read_config

# Where an edit goes: each of these lines is in the script once.
GLOBAL = "LOG_STD_MIN = -10\n"
AGENT = "        self.encoder_grads: dict"
REPLAY = "        self.row_count = 0"
UPDATE = "        next_eps = self.draw_eps(len(batch.obs))\n"
ADD = "        previous = self.newest\n"
BEFORE_LOOP = "    while step < args.total_timesteps:\n"
IN_LOOP = "        replay.add(action, reward, terminated, obs)\n"
SCALE = "batch = batch._replace(reward=batch.reward * {})"
SCHEDULER = "torch.optim.lr_scheduler.CosineAnnealingLR({}.optimizers['critic'], 60)"
RUNNING_MEAN = """class RunningMean:
    def __init__(self):
        self.mean, self.count = np.zeros(1), 0

    def add(self, x):
        self.count += 1
        self.mean = self.mean + (x.mean() - self.mean) / self.count
        return self.mean.item()
"""

SAVED = {
    "a scheduler": {AGENT: f"self.scheduler = {SCHEDULER.format('self')}", UPDATE: "self.scheduler.step()"},
    "a decaying rate": {IN_LOOP: "agent.optimizers['critic'].param_groups[0]['lr'] *= 0.9"},
    "a decaying flag": {IN_LOOP: "args.gamma *= 0.99"},
    "a second optimiser": {
        AGENT: "self.extra = Adam(self.actor.parameters(), 1e-3)",
        UPDATE: "descend(self.extra, sum(w.abs().sum() ** 2 for w in self.actor.parameters()))",
    },
    "a temperature that is a plain tensor": {
        AGENT: "self.beta = torch.zeros(1, requires_grad=True)\nself.extra = Adam([self.beta], 0.1)",
        UPDATE: "descend(self.extra, (self.beta - 3).square().sum())\n" + SCALE.format("self.beta.item()"),
    },
    "a number made late": {UPDATE: "self.n = getattr(self, 'n', 0) + 1\n" + SCALE.format("self.n")},
    "a number set before the loop": {BEFORE_LOOP: "agent.n = 0", UPDATE: "self.n += 1\n" + SCALE.format("self.n")},
    "an object on the replay": {
        GLOBAL: RUNNING_MEAN,
        REPLAY: "self.rewards = RunningMean()",
        ADD: "reward = reward / (1e-3 + self.rewards.add(reward))",
    },
    "an object from a module that was added to common": {
        GLOBAL: RUNNING_MEAN + "RunningMean.__module__ = 'common.means'",
        REPLAY: "self.rewards = RunningMean()",
        ADD: "reward = reward / (1e-3 + self.rewards.add(reward))",
    },
    "a window of arrays": {
        REPLAY: "self.window = __import__('collections').deque(maxlen=50)",
        ADD: "self.window.append(reward)\nreward = reward - np.mean(self.window)",
    },
    "a count for each slot": {
        REPLAY: "self.visits = torch.zeros(capacity)",
        "        last_row = self.ends[slot]\n": "self.visits[slot] += 1\nslot = slot[self.visits[slot].argsort()]",
    },
    "views of the weights": {
        AGENT: "self.views = [w.data for w in self.critics.parameters()]\nself.slow = [w * 0 for w in self.views]",
        UPDATE: "torch._foreach_lerp_(self.slow, self.views, 0.5)\ntorch._foreach_lerp_(self.views, self.slow, 0.1)",
    },
    "a global": {GLOBAL: "COUNT = 0", UPDATE: "global COUNT\nCOUNT += 1\n" + SCALE.format("COUNT")},
    "a generator": {AGENT: "self.draws = np.random.default_rng(0)", UPDATE: SCALE.format("self.draws.random()")},
    "CleanRL's random actions": {
        BEFORE_LOOP: "envs.single_action_space.seed(0)",
        "        obs, reward, terminated": "action[0] = envs.single_action_space.sample()",
    },
    "gradients that add up": {
        AGENT: "self.extra = torch.zeros(1).requires_grad_()",
        UPDATE: "self.extra.sum().backward()\n" + SCALE.format("self.extra.grad"),
    },
    "a frozen weight": {
        AGENT: "self.n = 0",
        UPDATE: "self.n += 1\nif self.n == 45: self.target_critics.q1[0].bias.requires_grad_(True)\n"
        + SCALE.format("(1 + self.target_critics.q1[0].bias.requires_grad)"),
    },
    "the global streams": {UPDATE: SCALE.format("np.random.rand() * __import__('random').random()")},
}
REFUSED = {
    "scheduler": {BEFORE_LOOP: f"scheduler = {SCHEDULER.format('agent')}", IN_LOOP: "scheduler.step()"},
    "scale": {BEFORE_LOOP: "scale = 1.0", IN_LOOP: "scale *= 0.9\nreward = reward * scale"},
    "rewards": {GLOBAL: RUNNING_MEAN, BEFORE_LOOP: "rewards = RunningMean()", IN_LOOP: "rewards.add(reward)"},
    "envs": {"        # Round the run's": "envs = __import__('gymnasium').wrappers.vector.NormalizeReward(envs)"},
    "agent.turns": {AGENT: "self.turns = __import__('itertools').cycle([1, 2, 3])", UPDATE: "next(self.turns)"},
    "agent.optimizers['critic']": {UPDATE: "self.optimizers['critic'] = Adam(self.critics.parameters())"},
    "noise": {"        run.open(agent": "evaluator.noise = noise", IN_LOOP: "evaluator.noise.std *= 0.99"},
    "first_reward": {IN_LOOP: "if not step: first_reward = reward.max()\nreward = reward + first_reward"},
    "agent.actor.net.6": {IN_LOOP: "if step == 50: agent.actor.net.append(nn.Linear(2, 2))"},
    "replay.rows['reward']": {IN_LOOP: "replay.rows['reward'] *= 0.99"},
}


def insertions(edits):
    """Each edit goes before its line, at that line's depth."""
    result = {}
    for line, code in edits.items():
        indent = line[: len(line) - len(line.lstrip())]
        result[line] = "".join(f"{indent}{each}\n" for each in code.splitlines()) + line
    return result


def start(folder, flags=""):
    """As a new process would, which imports the script afresh."""
    np.random.seed(0)
    random.seed(0)
    script("mine").__spec__.loader.exec_module(script("mine"))
    return train("mine", folder, f"--buffer-size 50 --replay-ratio 0.5 --eval-episodes 1 {flags}")


def stop_at(step, folder, monkeypatch):
    save = Run.save

    def save_and_stop(run, at):
        save(run, at)
        if at == step:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Run, "save", save_and_stop)
        start(folder)


@pytest.fixture(scope="module")
def unedited(tmp_path_factory):
    flags = "--buffer-size 50 --replay-ratio 0.5 --eval-episodes 1"
    return checkpoint(train("sac", tmp_path_factory.mktemp("unedited"), flags))["agent"]


@pytest.mark.filterwarnings("ignore:Detected call")
@pytest.mark.parametrize("edit", SAVED)
def test_what_the_agent_or_the_replay_holds_is_saved(edit, unedited, tmp_path, monkeypatch):
    edited_copy("sac", tmp_path, monkeypatch, insertions(SAVED[edit]))
    unbroken = start(tmp_path / "unbroken")
    assert not checkpoint(unbroken)["agent"]["critics.q1.0.weight"].equal(unedited["critics.q1.0.weight"])
    for step in (80, 120):
        stop_at(step, tmp_path / "resumed", monkeypatch)
    assert_same_run(start(tmp_path / "resumed"), unbroken)


def test_an_extended_run_keeps_what_its_shorter_replay_held(tmp_path, monkeypatch):
    edited_copy("sac", tmp_path, monkeypatch, insertions(SAVED["a count for each slot"]))
    start(tmp_path / "extended", "--buffer-size 999 --total-timesteps 80 --keep-replay")
    assert_same_run(*(start(tmp_path / name, "--buffer-size 999") for name in ("extended", "unbroken")))


@pytest.mark.filterwarnings("ignore:Detected call")
@pytest.mark.parametrize("name", REFUSED)
def test_the_rest_is_refused_by_name_at_the_resume_and_not_before(name, tmp_path, monkeypatch):
    edits = insertions(REFUSED[name])
    if name.startswith("envs"):  # that wrapper wants environments which reset themselves
        edits = {
            old: new.replace("envs = ", "envs.metadata.pop('autoreset_mode'); envs = ") for old, new in edits.items()
        }
    edited_copy("sac", tmp_path, monkeypatch, edits)
    assert checkpoint(start(tmp_path / "unbroken"))["step"] == 160
    if name != "agent.actor.net.6":  # whose weights no new agent can take
        start(tmp_path / "unbroken")  # a finished run is left as it is
    stop_at(80, tmp_path / "run", monkeypatch)
    before = (tmp_path / "run/checkpoint.pt").read_bytes()
    with pytest.raises(RunError, match=r"cannot be resumed.*NOT_SAVED") as refusal:
        start(tmp_path / "run")
    assert name in str(refusal.value) and (tmp_path / "run/checkpoint.pt").read_bytes() == before


def test_a_variable_that_only_logs_can_be_exempted_after_the_fact(tmp_path, monkeypatch):
    edits = insertions({BEFORE_LOOP: "best = 0\nbegan = __import__('time').time()", IN_LOOP: "best += reward.max()"})
    edited_copy("sac", tmp_path, monkeypatch, edits)
    stop_at(80, tmp_path / "run", monkeypatch)
    with pytest.raises(RunError, match=r"holds: best\. "):
        start(tmp_path / "run")
    edited_copy("sac", tmp_path, monkeypatch, edits | {"NOT_SAVED = [": "NOT_SAVED = ['best', "})
    assert_same_run(start(tmp_path / "run"), start(tmp_path / "unbroken"))


def test_a_sample_may_take_and_return_other_things(tmp_path, monkeypatch):
    edits = {
        "def sample(self, batch_size: int,": "def sample(self, beta, batch_size: int,",
        "return Batch(": "return slot, Batch(",
    }
    edited_copy("sac", tmp_path, monkeypatch, edits | {"batch = replay.sample(": "_, batch = replay.sample(0.4, "})
    assert len(checkpoint(start(tmp_path / "run"))["witness"]["obs"]) == 16


def test_the_replays_own_names_are_free_and_a_missing_one_is_named(tmp_path, monkeypatch):
    source = (ROOT / "algos/sac_continuous.py").read_text()
    (tmp_path / "mine_continuous.py").write_text(source.replace("self.ends", "self.last_rows"))
    import_file(tmp_path / "mine_continuous.py", monkeypatch)
    stop_at(80, tmp_path / "run", monkeypatch)
    assert_same_run(start(tmp_path / "run"), start(tmp_path / "unbroken"))
    (tmp_path / "mine_continuous.py").write_text(source.replace("self.row_count", "self.written"))
    with pytest.raises(RunError, match=r"Replay has no `row_count`.*contract\.py"):
        start(tmp_path / "other")


def test_a_copy_from_the_last_release_trains_and_resumes_and_todays_script_takes_over_its_run(tmp_path, monkeypatch):
    flags = "--obs-filter cca --filter-steps 400 --isolated --buffer-size 50 --keep-replay --total-timesteps"
    unbroken = train("simsr", tmp_path / "unbroken", flags, 160)
    with monkeypatch.context() as patch:
        import_file(shutil.copy(ROOT / "tests/data/released_continuous.py", tmp_path / "simsr_continuous.py"), patch)
        for total in (40, 80):
            train("simsr", tmp_path / "run", flags, total)
        assert script("simsr").load_agent(tmp_path / "run").encoder.filter.shape == (37, 37)
    assert_same_run(train("simsr", tmp_path / "run", flags, 160), unbroken)


def test_a_run_records_the_script_that_ran_and_is_outdated_by_an_edit_wherever_that_lies(tmp_path, monkeypatch):
    edited_copy("sac", tmp_path, monkeypatch, {})
    path = tmp_path / "mine_continuous.py"
    original = path.read_bytes()
    train("mine", tmp_path / "runs/before", "--total-timesteps 0")
    assert not results.read_runs(tmp_path / "runs").outdated.any()
    path.write_bytes(original + b"EDITED = True\n")
    folder = train("mine", tmp_path / "runs/during", "--total-timesteps 0 --seed 2")
    assert read_config(folder)["script_sha256"] == hashlib.sha256(original).hexdigest()
    assert results.read_runs(tmp_path / "runs").outdated.all()


def test_an_edit_while_the_script_imports_is_not_taken_for_the_running_code(tmp_path, monkeypatch):
    edit = "with open(__file__, 'a') as file:\n    file.write('EDITED = True')\nimport copy\n"
    edited_copy("sac", tmp_path, monkeypatch, {"import copy\n": edit})
    train("mine", tmp_path / "run", "--total-timesteps 0")
    assert results.read_runs(tmp_path / "run").outdated.all()


def test_tf32_stays_off_and_a_users_own_precision_does_not_break_a_checkpoint(tmp_path):
    program = f"""
import os
os.environ |= {{"TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "1", "TORCHINDUCTOR_CACHE_DIR": "/dev/null/cache"}}
import sys, torch
sys.path[:0] = [{str(ROOT)!r}, {str(ROOT / "tests")!r}]
from helpers import train
assert torch.backends.cuda.matmul.allow_tf32
torch.backends.cudnn.conv.fp32_precision = "ieee"
train("sac", "run", "--total-timesteps 40 --no-compile")
assert not torch.backends.cuda.matmul.allow_tf32 and "common.faster.compiled" not in sys.modules
assert not {{"av", "pillow_heif"}} & set(sys.modules)
"""
    result = run([sys.executable, "-c", program], cwd=tmp_path)
    assert result.returncode == 0 and "Set TORCHINDUCTOR_CACHE_DIR" in result.stderr, result.stderr
    assert torch.is_tensor(checkpoint(tmp_path / "run")["witness"]["action"])
