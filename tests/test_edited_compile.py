"""An edited script that is compiled gives the eager result, or goes on eagerly and says why."""

import collections
import copy
import os
import random
import time

import numpy as np
import pytest
import torch
from helpers import edited_copy, make_agent, make_batch, reseed

from common import RunError, accelerate
from common.faster import cache, compiled

pytestmark = pytest.mark.usefixtures("traced")
LOSS = "        loss = F.mse_loss(q1, target)"


def clip_by_hook(agent):
    for weight in agent.critics.parameters():
        weight.register_hook(lambda grad: grad.clamp(-1e-3, 1e-3))


def shrink_after_step(agent):
    agent.optimizers["critic"].register_step_post_hook(lambda *_: agent.critics.q1[0].weight.data.mul_(0.9))


def hook_on_a_layer(agent):
    agent.critics.q1[0].register_forward_hook(lambda layer, inputs, output: 2 * output)


def assign_a_new_state(agent):
    agent.optimizers["critic"].state = collections.defaultdict(dict)


def clear_the_state(agent):
    agent.optimizers["critic"].state.clear()


def make_a_new_optimiser(agent):
    agent.optimizers["critic"] = torch.optim.Adam(agent.critics.parameters(), 1e-2)


def reload_and_lower_the_rate(agent):
    optimizer = agent.optimizers["critic"]
    optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    optimizer.param_groups[0]["lr"] = 1e-5


def updates(method, flags, change=None, at=3):
    """The agent after six updates, with `change` made to it before one of them."""
    torch.manual_seed(0)
    np.random.seed(0)
    random.seed(0)
    agent = make_agent(method, f"--hidden-dim 16 {flags}")
    agent.fast_learn = accelerate(agent, agent.args, 10**6)
    reseed(agent, 0)
    for index in range(6):
        if change and index == at:
            change(agent)
        agent.update(make_batch(method, seed=index))
    return agent


def assert_close(ours, eager, tolerance=5e-5):
    torch.testing.assert_close(ours.state_dict(), eager.state_dict(), rtol=0, atol=tolerance)
    moments = [agent.optimizers["critic"].state_dict()["state"] for agent in (ours, eager)]
    torch.testing.assert_close(*moments, rtol=1e-2, atol=1e-4)


@pytest.mark.parametrize(("change", "at"), [(clip_by_hook, 0), (shrink_after_step, 0), (hook_on_a_layer, 3)])
def test_a_hook_sends_the_run_back_to_eager_updates(change, at, capsys):
    ours = updates("sac", "", change, at)
    assert "has a hook" in capsys.readouterr().err and not ours.fast_learn.is_compiled
    assert_close(ours, updates("sac", "--no-compile", change, at))


@pytest.mark.parametrize(
    "change", [assign_a_new_state, clear_the_state, make_a_new_optimiser, reload_and_lower_the_rate]
)
def test_the_graph_follows_a_change_to_the_optimiser(change):
    ours = updates("sac", "--compile", change)
    assert ours.fast_learn.is_compiled
    assert_close(ours, updates("sac", "--no-compile", change))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("target = target + float(np.random.normal())", "mine_continuous.py"),
        ("q1.register_hook(lambda grad: grad.clamp(-99, 99))", "registers a hook"),
        ("target = target + 5 * torch.compiler.is_compiling()", "differs from the eager update in the critic loss"),
        ("torch.compiler.is_compiling() or torch.rand(1)", "the draws from torch.random"),
        ("torch.compiler.is_compiling() or self.actor.net[1].weight.data.mul_(0.9)", "in agent.actor"),
    ],
)
def test_what_a_graph_would_get_wrong_is_undone_to_the_last_digit(line, cause, tmp_path, monkeypatch, capsys):
    edited_copy("sac", tmp_path, monkeypatch, {LOSS: f"        {line}\n{LOSS}"})
    ours = updates("mine", "")
    assert cause in capsys.readouterr().err and not ours.fast_learn.is_compiled
    assert_close(ours, updates("mine", "--no-compile"), tolerance=0)


def test_a_copy_of_the_agent_trains_itself_alone():
    agent = updates("sac", "--compile")
    before = copy.deepcopy(agent.state_dict())
    twin = copy.deepcopy(agent)
    twin.update(make_batch("sac"))
    torch.testing.assert_close(agent.state_dict(), before, rtol=0, atol=0)
    assert twin.log_alpha != agent.log_alpha


def test_the_check_changes_no_digit(tmp_path, monkeypatch):
    edits = {LOSS: f"        batch.reward.mul_(2)\n        self.count += 1\n{LOSS}"}
    edits["        self.to(device)\n"] = "        self.count = torch.zeros(())\n        self.to(device)\n"
    edited_copy("simsr", tmp_path, monkeypatch, edits)
    checked = updates("mine", "--compile")

    def unchecked_update(self, inputs):
        self._optimizers = list(self._agent.optimizers.values())
        return self._run_graph(inputs, True)[0] if self._optimizers[0].state else self._eager(*inputs)

    monkeypatch.setattr(compiled.Compiled, "_checked_update", unchecked_update)
    assert_close(checked, updates("mine", "--compile"), tolerance=0)
    assert checked.count == 6


@pytest.mark.parametrize("setting", ["TORCH_COMPILE_DISABLE", "TORCHDYNAMO_DISABLE"])
def test_a_compiler_that_is_switched_off_is_named(setting, monkeypatch):
    monkeypatch.setenv(setting, "1")
    with pytest.raises(RunError, match=f"--compile failed: {setting} is set"):
        updates("sac", "--compile")


def test_a_compiler_that_does_nothing_is_not_taken_for_one_that_works(monkeypatch, capsys):
    monkeypatch.setattr(torch, "compile", lambda function, **named: function)
    ours = updates("sac", "")
    assert "did not compile" in capsys.readouterr().err and not ours.fast_learn.is_compiled
    assert_close(ours, updates("sac", "--no-compile"), tolerance=0)


def test_each_kind_of_processor_has_its_own_cache(tmp_path, monkeypatch):
    folders = []
    for capability in ("AVX2", "AVX512", "AVX2"):
        monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
        monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda capability=capability: capability)
        cache.use_own_cache(), cache.use_own_cache()
        folders.append(os.path.relpath(os.environ["TORCHINDUCTOR_CACHE_DIR"], tmp_path))
    assert folders[0] == folders[2] != folders[1] and "/" not in folders[0]


def test_a_library_that_a_kill_left_unfinished_is_deleted(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    cache.use_own_cache()
    folder = tmp_path / os.environ["TORCHINDUCTOR_CACHE_DIR"] / "ab"
    folder.mkdir(parents=True)
    for name, content in {"empty": b"", "headless": bytes(64) + b"code", "whole": b"\x7fELF"}.items():
        (folder / f"{name}.so").write_bytes(content)
        os.utime(folder / f"{name}.so", (0, time.time() - 60))
    cache.use_own_cache()
    assert [path.name for path in folder.iterdir()] == ["whole.so"]
