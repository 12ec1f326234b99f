"""What a user does with a copy of a script: new flags, a new head, the method pasted elsewhere, a trained agent."""

import functools
import re
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from _report import results
from gymnasium.spaces import Box
from helpers import (
    METHODS,
    ROOT,
    assert_same_run,
    checkpoint,
    crash_at_update,
    edited_copy,
    make_agent,
    make_batch,
    parse,
    script,
    train,
)
from stable_baselines3.common.buffers import ReplayBuffer
from torch import nn

from common import RunError, plain_errors
from common.run.config import read_config

NEW_FLAGS = {
    "@dataclass\nclass Args(RunArgs):": """import enum

class Mode(enum.Enum):
    FAST = 1
    SLOW = 2

@dataclass(frozen=True)
class Head:
    width: int = 4

@dataclass
class Args(RunArgs):
    inverse_coef: float = 1.0
    no_shift: bool = False
    floor: float = -3.0
    drop: float = 0.0
    note: str = ""
    limit: float | None = 5.0
    clip: float | None = 1.0
    sizes: tuple[int, ...] = (1, 2)
    table: Path = Path("a")
    mode: Mode = Mode.FAST
    head: Head = Head()
"""
}
TYPED = "--no-shift --floor -9 --sizes 3 4 5 --table b/c --mode SLOW --head.width 7 --limit None --clip inf"
INVERSE_HEAD = {
    "\n    @functools.cached_property\n": "        self.inverse = nn.Linear(2 * args.latent_dim, action_dim)\n"
    "        self.frozen = nn.Linear(1, 1).requires_grad_(False)\n\n"
    "    @functools.cached_property\n"
}
INVERSE_LOSS = {
    "        return losses\n": "        guess = self.inverse(torch.cat([z, self.encoder(batch.next_obs)], dim=-1))\n"
    '        return losses | {"inverse": (args.inverse_coef, F.mse_loss(guess, batch.action))}\n'
}


@pytest.mark.filterwarnings("ignore:The field")
def test_an_eighth_method_gets_its_flags_learns_resumes_loads_and_is_reported(tmp_path, monkeypatch):
    mine = edited_copy("simsr", tmp_path, monkeypatch, NEW_FLAGS | INVERSE_HEAD | INVERSE_LOSS)
    flags = f"{TYPED} --env-id toy_envs:Limited-v0 --action-repeat 5 --noise none --replay-ratio 1"
    unbroken = train("mine", tmp_path / "runs/unbroken", flags, "--num-envs", 4)
    agent = mine.load_agent(unbroken)
    for args in (parse("mine", TYPED), parse("mine", "--load", unbroken), agent.args):
        assert (args.no_shift, args.floor, args.sizes, args.limit, args.clip) == (True, -9, (3, 4, 5), None, np.inf)
        assert (args.table, args.mode, args.head) == (Path("b/c"), mine.Mode.SLOW, mine.Head(7))
    assert parse("mine", "--no-no-shift --floor -3 --load", unbroken).floor == -3

    action = torch.linspace(-1, 1, 20)[:, None]  # the task shows its last action, rescaled to [2, 6]
    obs = torch.tensor([0.5, 0, 0]).repeat(20, 1)
    next_obs = torch.cat([torch.tensor([0.5, 5]).repeat(20, 1), 4 + 2 * action], 1)
    guess = agent.representation.inverse(torch.cat([agent.encoder(obs), agent.encoder(next_obs)], 1))
    assert F.mse_loss(guess, action) < action.var() / 2

    crash_at_update(monkeypatch, "mine", 90)
    with pytest.raises(KeyboardInterrupt):
        train("mine", tmp_path / "resumed", flags, "--num-envs", 4)
    assert_same_run(train("mine", tmp_path / "resumed", flags, "--num-envs", 4), unbroken)
    (cell,) = results.summarise(results.read_runs(tmp_path / "runs")).to_dict("records")
    assert (cell["method"], cell["return"]) == ("mine", 5)


@pytest.mark.parametrize("method", METHODS[1:])
def test_a_new_head_trains_with_no_further_edit(method, tmp_path, monkeypatch):
    edited_copy(method, tmp_path, monkeypatch, INVERSE_HEAD)
    representation = make_agent("mine").representation
    stepped = {parameter for group in representation.optimizer.param_groups for parameter in group["params"]}
    assert representation.inverse.weight in stepped
    assert stepped == {parameter for parameter in representation.parameters() if parameter.requires_grad}


@pytest.mark.parametrize(
    "flag",
    [
        "odd: torch.device = torch.device('cpu')",
        "odd: __import__('typing').Callable = abs",
        "odd: __import__('typing').Any = (1, 2)",
    ],
)
def test_a_flag_that_cannot_be_saved_is_refused_at_the_start(flag, tmp_path, monkeypatch):
    mine = edited_copy("sac", tmp_path, monkeypatch, {"    gamma: float": f"    {flag}\n    gamma: float"})
    with pytest.raises(RunError, match=r"--odd.*plain type"):
        mine.main(mine.Args(run_dir=str(tmp_path / "run")))
    assert not (tmp_path / "run").exists()


def test_batch_norm_learns_in_updates_alone(tmp_path, monkeypatch):
    mine = edited_copy("simsr", tmp_path, monkeypatch, {"[L2Norm()]\n": "[nn.BatchNorm1d(50), L2Norm()]\n"})
    for total, passes in {0: 0, 40: 40 * 5}.items():  # an update runs the encoder five times
        agent = mine.load_agent(train("mine", tmp_path / str(total), "--total-timesteps", total))
        assert agent.encoder.body[-2].num_batches_tracked == passes
    obs = torch.randn(4, 1, 37, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(agent.act(obs)[:1], agent.act(obs[:1]))


def test_a_renamed_script_loads_its_old_runs_and_records_whose_they_were(tmp_path, monkeypatch):
    source, mine = train("sac", tmp_path / "old", "--total-timesteps 40"), edited_copy("sac", tmp_path, monkeypatch, {})
    again = mine.main(parse("mine", "--total-timesteps 0 --load", source, "--run-dir", tmp_path / "new"))
    for weights in (checkpoint(again)["agent"], mine.load_agent(source).state_dict()):
        torch.testing.assert_close(dict(weights), dict(checkpoint(source)["agent"]), rtol=0, atol=0)
    config = read_config(again)
    assert (config["method"], config["args"]["exp_name"], config["loaded"]["method"]) == ("mine", "mine", "sac")
    with pytest.raises(RunError, match="a run of sac, not mine"):
        train("mine", source)


def test_main_leaves_its_callers_torch_as_it_was(tmp_path):
    torch.set_flush_denormal(False)
    train("sac", tmp_path, "--total-timesteps 0 --threads 2")
    assert torch.get_num_threads() == 1 and torch.tensor(1e-30) * 1e-10 > 0


def pasted(method):
    """The method's section, run with only the names that the docs ask for."""
    section = re.search(r"(?s) The method -+\n(.*?)# -+ Networks", (ROOT / f"algos/{method}_continuous.py").read_text())
    names = {"torch": torch, "F": F, "nn": nn, "Tensor": torch.Tensor, "Adam": torch.optim.Adam}
    names |= {"functools": functools, "Args": SimpleNamespace}
    assert all(f"`{name}`" in (ROOT / "docs/reuse.md").read_text() for name in names)
    exec(section[1], names)
    return SimpleNamespace(**names)


def small_agent(module, args, seed):
    torch.manual_seed(seed)
    encoders = [nn.Sequential(nn.Flatten(), nn.Linear(12, args.latent_dim), *module.normalisation(args)) for _ in "ab"]
    return module.Representation(*encoders, 3, args)


def through_stable_baselines(method, batch):
    """The batch as SB3's buffer gives it back, which is also CleanRL's: with columns, and dones as floats."""
    buffer = ReplayBuffer(8, Box(-9, 9, (1, 12)), Box(-1, 1, (3,)), "cpu")
    for obs, action, reward, terminated, next_obs in zip(*batch, strict=True):
        buffer.add(obs.numpy(), next_obs.numpy(), action.numpy(), reward.numpy(), terminated.numpy(), [{}])
    data = buffer._get_samples(np.arange(8))
    return script(method).Batch(data.observations, data.actions, data.rewards, data.dones, data.next_observations)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", METHODS[1:])
def test_the_method_pasted_beside_stable_baselines_buffer_gives_the_same_losses(method):
    args, batch = parse(method, "--rp-coef 1" if method == "simsr" else ""), make_batch(method)
    foreign = through_stable_baselines(method, batch)
    ours = small_agent(script(method), args, 0).losses(batch)
    theirs = small_agent(pasted(method), SimpleNamespace(**vars(args)), 0).losses(foreign)
    torch.testing.assert_close(theirs, ours, rtol=0, atol=0)


def test_the_critics_take_that_buffer_too():
    batch, losses = make_batch("sac")._replace(terminated=torch.arange(8) < 3), []
    for each in (batch, through_stable_baselines("sac", batch)):
        torch.manual_seed(0)
        losses.append(make_agent("sac").update(each))
    torch.testing.assert_close(*losses, rtol=0, atol=0)


def test_a_full_disk_in_a_thread_is_left_to_the_main_one(monkeypatch):
    reported = []
    monkeypatch.setattr(threading, "excepthook", None)
    monkeypatch.setattr(threading, "__excepthook__", lambda failure: reported.append(failure.exc_type))

    def fail(error):
        raise error

    with plain_errors():
        for error in (OSError(28, "No space left on device"), KeyError()):
            (thread := threading.Thread(target=fail, args=[error])).start()
            thread.join()
    assert reported == [KeyError]


def test_load_agent_builds_no_environment_and_acts_on_arrays(tmp_path, monkeypatch):
    train("rap", tmp_path, "--total-timesteps 40 --isolated")
    monkeypatch.setattr(script("rap"), "make_envs", None)
    stream = torch.get_rng_state()
    agent, obs = script("rap").load_agent(str(tmp_path)), np.random.default_rng(0).normal(size=(4, 1, 37))
    assert torch.get_rng_state().equal(stream)
    torch.testing.assert_close(dict(agent.state_dict()), dict(checkpoint(tmp_path)["agent"]), rtol=0, atol=0)
    assert agent.act(obs).equal(agent.act(torch.tensor(obs).float())) and agent.act(obs).equal(agent.act(obs[:, 0]))
    with pytest.raises(RunError, match="a run of rap, have other shapes"):
        script("sac").load_agent(tmp_path)


@pytest.mark.filterwarnings("error")
def test_a_typed_flag_wins_even_where_it_equals_another_settings_default():
    args = parse("dbc", "--obs pixels --env-id walker-walk --hidden-dim 256 --no-layer-norm --action-repeat 8")
    assert (args.hidden_dim, args.layer_norm, args.action_repeat, args.reward_range) == (256, False, 8, 8)
    assert parse("dbc", "--env-id Pendulum-v1 --reward-range 8").reward_range == 8
    assert parse("dbc", "--env-id Pendulum-v1").reward_range is None
