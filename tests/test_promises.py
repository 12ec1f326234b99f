"""Released names keep working, and released run folders open. `make test-digits` checks the digits."""

import json
import shutil
import sys

import list_names
import numpy as np
import pytest
import report
import torch
import write_runs
from _report import results
from helpers import ROOT, checkpoint, evaluations, parse, run, script

from common import EnvArgs, RunError

pytestmark = pytest.mark.usefixtures("jagged")
DATA = ROOT / "tests/data"
RUNS = [pytest.param(name, marks=[pytest.mark.renders] * ("pixels" in name)) for name in write_runs.RUNS]
COMMANDS = {  # each released command's options
    "sweep.sh": "algos envs seeds noises background-dir eval-background-dir jobs out dry-run status slurm sbatch "
    "runs-per-gpu",
    "report.py": "out only paper",
    "compiled.py": "",
    "speed.py": "algos rounds steps sim-envs",
    "exact_metric.py": "out updates",
    "kill_trial.py": "kills seed",
    "background_figure.py": "env-id out",
    "sample_backgrounds.py": "",
}


def test_every_released_name_argument_and_flag_is_still_there():
    now = list_names.names(ROOT, with_imports=True)
    released = json.loads((DATA / "released_names.json").read_text())
    assert released.keys() - now.keys() == set()
    for name, arguments in released.items():
        positional = [each for each in arguments if each[0] != "*"]
        assert now[name][: len(positional)] == positional and set(arguments) <= set(now[name]), name
        assert all("=" in added for added in set(now[name]) - set(arguments)), name


@pytest.mark.slow
@pytest.mark.parametrize("name", COMMANDS)
def test_every_released_command_still_has_its_options(name):
    said = run([*[sys.executable] * name.endswith(".py"), ROOT / "benchmark" / name, "--help"], check=True).stdout
    assert [option for option in COMMANDS[name].split() if f"--{option}" not in said] == []


def test_check_still_covers_a_subclasss_numbers():
    args = parse("simsr", "--zp-coef 0")
    EnvArgs.check(args, may_be_zero=("_coef",))
    with pytest.raises(RunError, match="--zp-coef is 0"):
        EnvArgs.check(args)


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
def test_a_format_1_run_loads(name, released, capsys):
    method = write_runs.RUNS[name][0]
    clips = "--background-dir clips" if "pixels" in name else ""
    again = script(method).main(parse(method, f"--load {name} --total-timesteps 0 --run-dir again {clips}"))
    assert "backgrounds differ" not in capsys.readouterr().err
    shutil.rmtree("clips")
    agent = script(method).load_agent(name)
    for weights in (checkpoint(again)["agent"], agent.state_dict()):
        torch.testing.assert_close(dict(weights), dict(checkpoint(name)["agent"]), rtol=0, atol=0)
    assert agent.act(np.zeros((2, 3, 3, 16, 16) if clips else (2, 1, 7))).shape == (2, 1)


@pytest.mark.renders
def test_loading_on_changed_clips_says_so(released, capsys):
    (released / "clips/pictures/1.png").unlink()
    flags = "--load pixels-finished --total-timesteps 0 --run-dir again --background-dir clips"
    script("sac").main(parse("sac", flags))
    assert "ID evaluation is not in distribution" in capsys.readouterr().err
