"""Released run folders open, and the commands of the docs keep their paths and options."""

import shutil
import sys

import numpy as np
import pytest
import report
import torch
import write_runs
from _report import results
from helpers import ROOT, checkpoint, evaluations, parse, run, script

pytestmark = pytest.mark.usefixtures("jagged")
DATA = ROOT / "tests/data"
RUNS = [pytest.param(name, marks=[pytest.mark.renders] * ("pixels" in name)) for name in write_runs.RUNS]
COMMANDS = {  # each released command's options
    "sweep.sh": "algos envs seeds noises background-dir eval-background-dir jobs out dry-run status slurm sbatch "
    "runs-per-gpu compile",
    "report.py": "out only paper",
    "speed.py": "algos rounds steps",
    "exact_metric.py": "out updates",
    "evidence/kill_trial.py": "kills seed",
    "background_figure.py": "env-id out",
    "sample_backgrounds.py": "",
}


@pytest.mark.slow
@pytest.mark.parametrize("name", COMMANDS)
def test_every_released_command_still_has_its_options(name):
    said = run([*[sys.executable] * name.endswith(".py"), ROOT / "benchmark" / name, "--help"], check=True).stdout
    assert [option for option in COMMANDS[name].split() if f"--{option}" not in said] == []


@pytest.fixture
def released(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(DATA / "format-1", tmp_path / "format-1"))
    return tmp_path / "format-1"


@pytest.mark.parametrize("name", RUNS)
def test_a_format_1_run_resumes_and_is_reported(name, released):
    method, flags, _ = write_runs.RUNS[name]
    before, saved = evaluations(name), checkpoint(name)
    total = 30 if "pixels" in name else 100  # which extends the finished run that kept its replay
    args = parse(method, f"{write_runs.COMMON} {flags} --total-timesteps {total} --run-dir {name}")
    script(method).main(args)
    after = evaluations(name)
    assert all(old.items() <= new.items() for old, new in zip(before[: len(saved["evaluations"])], after, strict=False))
    assert all(None not in row and None not in row.values() for row in after)  # every row has the header's cells
    if saved["step"] < total:
        assert after[0]["df_raw"] == "" and float(after[-1]["df_raw"]) < 1
    updates = args.learning_starts + (total - args.learning_starts) // 5
    assert checkpoint(name)["optimizers"]["critic"][0]["step"] == updates
    report._main(released / name)
    (row,) = results.read_runs(released / name).to_dict("records")
    assert (row["status"], row["return"]) == ("finished", pytest.approx(float(after[-1]["return"])))


@pytest.mark.parametrize("name", RUNS)
def test_a_format_1_run_loads(name, released):
    method = write_runs.RUNS[name][0]
    clips = "--background-dir clips" if "pixels" in name else ""
    again = script(method).main(parse(method, f"--load {name} --total-timesteps 0 --run-dir again {clips}"))
    shutil.rmtree("clips")
    agent = script(method).load_agent(name)
    for weights in (checkpoint(again)["agent"], agent.state_dict()):
        torch.testing.assert_close(dict(weights), dict(checkpoint(name)["agent"]), rtol=0, atol=0)
    assert agent.act(np.zeros((2, 3, 3, 16, 16) if clips else (2, 1, 7))).shape == (2, 1)


def test_every_committed_run_is_finished():
    runs = results.read_runs(ROOT / "benchmark/results")
    assert len(runs) > 100 and runs.status.str.startswith(("finished", "duplicate")).all()
