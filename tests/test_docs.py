"""The docs' commands work, scaled down, and their links lead somewhere."""

import os
import re
import shlex
import shutil
import sys

import pytest
from helpers import ROOT, TINY, run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SMALL = f"{TINY} --total-timesteps 40"
SMALL_PIXELS = "--image-size 16 --action-repeat 200 --total-timesteps 10 --learning-starts 10"


def blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", page.read_text())


def scaled_down(line):
    if "_continuous" in line and line.startswith("python"):
        small = f"{SMALL} {SMALL_PIXELS * ('pixels' in line)} {'--background-frames 20' * ('video' in line)}"
        return line if "--load" in line else f"{line} {small}"
    if line.startswith("benchmark/sweep.sh quick") and "--algos" not in line:
        return f"{line} --seeds 1 --noises gaussian:4 -- {SMALL}"
    if line.startswith("benchmark/sweep.sh"):
        return re.sub(r"(sweep\.sh \S+)", r"\1 --dry-run", line) + " >/dev/null"
    if "exact_metric.py" in line or "kill_trial.py" in line:
        return f"{line} --updates 2" if "exact" in line else f"{line} --kills 1"
    if "speed.py" in line:
        small = f"{SMALL} --action-repeat 10 --buffer-size 200"
        return f"{line} --algos sac --rounds 1 --steps 40 --sim-envs cartpole-swingup {small}"
    return line


@pytest.mark.renders
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "bash")], ids=lambda page: page.name)
def test_commands(page, tmp_path, backgrounds):
    for name in ("algos", "common", "benchmark", "docs"):
        shutil.copytree(ROOT / name, tmp_path / name)
    shutil.copytree(backgrounds, tmp_path / "backgrounds")
    environment = os.environ | {"PATH": os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]}
    for line in "".join(blocks(page, "bash")).replace("\\\n", "").splitlines():
        if shlex.split(line)[0] not in ("make", "source"):  # those are what runs this test
            result = run(["bash", "-c", scaled_down(line)], cwd=tmp_path, env=environment)
            assert result.returncode == 0, f"{line}\n{result.stderr}"


def test_the_denoising_example():
    (example,), names = blocks(ROOT / "docs/noise.md", "python"), {}
    exec(example, names)
    assert len(example.splitlines()) <= 10 and names["pos"] > 0 and abs(names["df"]) < 0.1  # an untrained encoder


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
