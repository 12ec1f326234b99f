"""The compiled update. Those marked `compiled` take about a minute each, and the rest replay its trace in Python."""

import functools
import io
import itertools
import json
import os
import shlex
import sys

import numpy as np
import pytest
import torch
from _compiler import CompiledUpdate, insight, kernels, tracing
from _compiler import update as compiler
from helpers import (
    METHODS,
    ROOT,
    TINY,
    assert_same_run,
    checkpoint,
    command,
    edited_copy,
    kill_after_a_checkpoint,
    make_agent,
    make_batch,
    run,
    script,
    slow,
    train,
)

from common import RunError

LAUNCHER = ROOT / "benchmark/compiled.py"
VARIANTS = [
    "simsr --isolated --isolated-zp --ensemble-size 2 --rp-coef 1",
    "simsr --basic --zp-coef 0 --layer-norm --obs-filter cca",
    "rdbc --deterministic-model --target-trick --metric-loss huber",
    "rap --isolated",
    "simsr --obs pixels --image-shift 2",
]


@pytest.fixture
def uncompiled(monkeypatch):
    """Replay the traced graph in Python, which tests everything but Inductor."""
    monkeypatch.setattr(compiler, "_compile", lambda graph, _: (torch.no_grad()(lambda inputs: graph(*inputs)), False))


@pytest.fixture
def brief(uncompiled, monkeypatch):
    """SAC's update without the critics' phase, which is most of what a trace costs."""
    monkeypatch.setattr(script("sac").Agent, "update_critics", lambda agent, batch: {})
    monkeypatch.setattr(script("sac").Agent, "diagnostics", lambda agent: {})  # they need that phase


def five_updates(case, compiled):
    method, _, flags = case.partition(" ")
    torch.manual_seed(0)
    agent = make_agent(method, f"--hidden-dim 16 {flags}")
    start = {name: weight.clone() for name, weight in agent.named_parameters()}
    update = CompiledUpdate(agent) if compiled else agent.update
    for index in range(5):
        if index in (0, 3):
            agent.reseed(index)
        losses = update(make_batch(method, "pixels" in flags, seed=index))
    changes = {name: weight.detach() - start[name] for name, weight in agent.named_parameters()}
    streams = [each.get_state() for each in [torch.default_generator, *agent.generators]]
    return changes, losses | agent.diagnostics(), streams


def assert_equals_eager(case):
    (changes, logged, streams), (eager_changes, eager_logged, eager_streams) = (five_updates(case, c) for c in (1, 0))
    assert all(map(torch.equal, streams, eager_streams))
    torch.testing.assert_close(logged, eager_logged, rtol=1e-3, atol=1e-5)
    for network in {name.split(".")[0] for name in changes}:
        ours, eager = (
            torch.cat([each[name].flatten() for name in each if name.startswith(network)])
            for each in (changes, eager_changes)
        )
        assert (ours - eager).norm() <= 2e-3 * eager.norm(), network


@pytest.mark.compiled
@pytest.mark.parametrize("case", METHODS + VARIANTS)
def test_compiled_updates_equal_eager_ones(case, monkeypatch):
    # Inductor's trial builds and precompiled header take longer than one update does to compile.
    monkeypatch.setattr("torch._inductor.config.cpp.vec_isa_ok", True)
    monkeypatch.setattr("torch._inductor.config.cpp_cache_precompile_headers", False)
    assert_equals_eager(case)


def test_a_users_draws_running_statistics_adamw_and_batch_norm_are_traced(uncompiled, tmp_path, monkeypatch):
    extra = """        self.mean.lerp_(z.detach().mean(0), 0.5)
        z = F.dropout(z - self.mean, 0.2) + torch.distributions.Normal(0 * z, torch.tensor(0.1)).rsample()
        z = z + 0.1 * torch.rand_like(z)
"""
    edits = {"        losses = {}\n": extra + "        losses = {}\n"}
    edits["        self.to(device)\n"] = '        self.register_buffer("mean", torch.zeros(dim))\n'
    edits |= {"import Adam\n": "import AdamW as Adam\n", "weight_decay: float = 1e-7": "weight_decay: float = 9.0"}
    edits["[L2Norm()]\n"] = "[L2Norm(), nn.BatchNorm1d(50, affine=False)]\n"
    edited_copy("simsr", tmp_path, monkeypatch, edits)
    assert_equals_eager("mine")


def test_with_no_planted_fault_nothing_is_caught(brief):
    assert_equals_eager("sac")


@pytest.mark.parametrize("fault", ["a frozen draw", "a stale step count"])
def test_a_planted_fault_is_caught(fault, brief, monkeypatch):
    lift = tracing._lift_draws

    def freeze_the_first(module):
        first, *others = lift(module)
        frozen = first()
        return [lambda: (first(), frozen)[1], *others]  # the stream still advances

    if fault == "a frozen draw":
        monkeypatch.setattr(tracing, "_lift_draws", freeze_the_first)
    else:
        monkeypatch.setitem(kernels.DECOMPOSITIONS, torch.ops.aten._foreach_add_.Scalar, lambda *_: None)
    with pytest.raises(AssertionError):
        assert_equals_eager("sac")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("z = z / z.norm().item()", r"by item at .*mine_continuous\.py:\d+ \(z = z / z"),
        ("z = z if z.sum() > 0 else -z", "by __bool__"),
        slow("z = z * z.detach().numpy().std()", "by numpy"),
        ("z = z * z[z > 0].mean()", "depends on the data"),
        ("z = z * torch.bernoulli(z.detach().sigmoid())", "depends on a tensor"),
        ("z = z * (np.random.rand() < 0.999)", "random stream of NumPy"),
        slow("global CORES; CORES += 1; z = z * (CORES < 999)", r"changes .*CORES"),
        ("self.count = getattr(self, 'count', 0) + 1; z = z * (self.count < 999)", r"changes agent\.count"),
        slow("self.mean = 0.9 * getattr(self, 'mean', 0) + z.detach(); z = z - self.mean", "replaces a tensor"),
        slow("self.log_alpha.data = self.log_alpha.data / 2", r"tensor's \.data"),
        ("z = torch.add(z, z, alpha=self.log_alpha.detach())", "as a Python number"),
        slow("z = z * (next(vars(self).setdefault('n', __import__('itertools').count())) < 99)", r"agent\.n, a iter"),
        slow("z = z * time.time() / 1e9", "differ in a Python value"),
    ],
)
def test_what_a_trace_would_freeze_is_refused(line, message, uncompiled, tmp_path, monkeypatch):
    anchor = "        action, log_prob = self.actor(features)\n"
    edits = {anchor: f"        {line}\n{anchor}", "losses = self.update_critics(batch)": "losses = {}"}  # as in `brief`
    edited_copy("sac", tmp_path, monkeypatch, edits)
    with pytest.raises(RunError, match=message):
        five_updates("mine", compiled=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda agent: agent.optimizers["actor"].param_groups[0].update(lr=0.1), r"param_groups\.0\.lr changed"),
        (lambda agent: agent.weights.fill(2), r"agent\.weights changed"),
        (lambda agent: setattr(agent.log_alpha, "data", torch.tensor(1.0)), r"\.data changed"),
    ],
)
def test_a_schedule_outside_the_update_is_refused(change, message, brief):
    agent, batch = make_agent("sac"), make_batch("sac")
    agent.weights = np.ones(3)
    agent.update = update = CompiledUpdate(agent)
    for _ in range(3):
        update(batch)
    change(agent)
    with pytest.raises(RunError, match=message):
        update(batch)


class Schedule:
    __slots__ = ("step",)

    def weight(self, scale=1):
        return scale * (self.step < 99)


def hiding_places(schedule):
    def with_default(values=iter([1] * 99)):  # noqa: B008
        return next(values)

    return {
        "generator": (lambda values=(1 for _ in range(99)): next(values), "a generator"),
        "cycle": (itertools.cycle([1] * 9 + [0]).__next__, r"agent\.weight, a itertools\.cycle"),
        "default": (with_default, "a list_iterator"),
        "file": (io.BytesIO(b"1" * 99).read, "BytesIO"),
        "method": (schedule.weight, r"agent\.weight\.step changed"),
        "partial": (functools.partial(Schedule.weight, schedule, 2), r"agent\.weight.*step changed"),
    }


@pytest.mark.parametrize("place", hiding_places(Schedule()))
def test_what_it_cannot_see_into_is_refused_by_name(place, brief):
    agent, batch, schedule = make_agent("sac", "--hidden-dim 8"), make_batch("sac"), Schedule()
    agent.weight, message = hiding_places(schedule)[place]
    update = CompiledUpdate(agent)
    with pytest.raises(RunError, match=message):
        for schedule.step in range(3):
            update(batch)


def test_a_library_is_known_wherever_it_is_installed(tmp_path):
    (tmp_path / "lib-1.0.dist-info").mkdir()
    (tmp_path / "lib-1.0.dist-info/RECORD").write_text("lib/__init__.py,,\n")
    found = [insight._is_library(name, f"{tmp_path}/{name}/__init__.py") for name in ("torch", "lib", "sched")]
    assert found == [True, True, False]


def test_a_failure_keeps_the_compilers_output_and_names_a_space(tmp_path):
    (tmp_path / "my cache").mkdir()
    with pytest.raises(RunError, match=r"whole output is in .*my cache/log\. Inductor does not quote"):
        compiler._explain(
            RuntimeError("CppCompileError: C++ compile error\nld: cannot find"), tmp_path / "my cache/log"
        )
    assert "ld: cannot find" in (tmp_path / "my cache/log").read_text()


def compiled_command(flags, folder):
    return [sys.executable, LAUNCHER, *command("sac", f"{TINY} {flags}", "--run-dir", folder)[1:]]


@pytest.mark.compiled
def test_no_compiler_is_one_line_and_leaves_no_folder(tmp_path):
    result = run(compiled_command("", tmp_path / "run"), env=os.environ | {"CXX": "nowhere"})
    assert result.stderr.count("\n") == 1 and "C++ compiler" in result.stderr and not (tmp_path / "run").exists()


@pytest.mark.compiled
def test_another_pytorch_is_one_line(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import torch; torch.__version__ = '2.99.0'")
    result = run(compiled_command("", tmp_path / "run"), env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert result.stderr.count("\n") == 1 and "PyTorch 2.13, not 2.99.0" in result.stderr


@pytest.mark.compiled
def test_a_killed_compiled_run_resumes_exactly_and_either_kind_resumes_the_other(tmp_path):
    folder, flags = tmp_path / "killed", "--total-timesteps 2000 --keep-replay --workers 1"
    printed = kill_after_a_checkpoint(compiled_command(flags, folder), folder)
    killed_at = checkpoint(folder)["step"]
    resume = shlex.split(printed.splitlines()[1].removeprefix("To resume:"))
    assert str(LAUNCHER) in resume
    run(resume, check=True)
    run(compiled_command(flags, tmp_path / "unbroken"), check=True)
    assert_same_run(folder, tmp_path / "unbroken")
    train("sac", folder, "--total-timesteps 2040 --keep-replay")
    run(compiled_command("--total-timesteps 2080", folder), check=True)
    legs = json.loads((folder / "config.json").read_text())["compiled"]
    assert legs == [[0, killed_at], [killed_at, 2000], [2040, 2080]]
    assert checkpoint(folder)["optimizers"]["critic"][0]["step"] == 40 + 2040 // 5


@pytest.mark.compiled
def test_a_loss_that_is_not_finite_stops_a_compiled_run(tmp_path):
    words = compiled_command("--env-id toy_envs:Overflowing-v0 --action-repeat 1", tmp_path)
    assert "A loss is not finite" in run(words, env=os.environ | {"PYTHONPATH": str(ROOT / "tests")}).stderr


@pytest.mark.compiled
def test_a_sweep_compiles_once_for_seeds_that_start_together(tmp_path):
    words = ["quick", "--compile", "--algos", "sac", "--noises", "none", "--seeds", 1, 2, "--jobs", 2]
    environment = os.environ | {"PYTHON": sys.executable, "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache")}
    run([ROOT / "benchmark/sweep.sh", *words, "--", *shlex.split(TINY)], cwd=tmp_path, env=environment, check=True)
    logs = "".join(path.read_text() for path in tmp_path.rglob("log.txt"))
    assert (logs.count("Compiled the update"), logs.count("Loaded the compiled update")) == (1, 1)
