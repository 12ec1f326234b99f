"""The scripts work away from the clone."""

import json
import os
import shlex
import shutil
import sys

import pytest
from helpers import ROOT, TINY, evaluations, run


@pytest.mark.slow
def test_a_wheel_trains(tmp_path):
    for name in ("algos", "common"):
        shutil.copytree(ROOT / name, tmp_path / "source" / name)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path / "source")
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--no-index"]
    run([*pip, "--target", tmp_path / "site", tmp_path / "source"], check=True)
    words = [sys.executable, "-m", "algos.simsr_continuous", *shlex.split(TINY), "--run-dir", "run"]
    run(words, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(tmp_path / "site")}, check=True)
    assert evaluations(tmp_path / "run")[-1]["step"] == "160"


def test_the_noises_and_df_work_alone(tmp_path):
    for name in ("noise.py", "denoising.py"):
        shutil.copy(ROOT / "common" / name, tmp_path)
    code = "import denoising, noise, numpy as np; n = noise.GaussianNoise(); x = np.eye(3)"
    code += "; print(denoising.denoising_factor(lambda o: o[:, :3], n(x, np.random.default_rng(0)), x, n)[0])"
    assert run([sys.executable, "-c", code], cwd=tmp_path, check=True).stdout == "1.0\n"


def test_a_renamed_copy_beside_a_renamed_common_is_a_new_method(tmp_path):
    shutil.copytree(ROOT / "common", tmp_path / "noisy_control")
    source = (ROOT / "algos/simsr_continuous.py").read_text()
    (tmp_path / "mine.py").write_text(source.replace("from common import", "from noisy_control import"))
    for package in ("av", "pillow_heif"):
        (tmp_path / f"{package}.py").write_text("raise ImportError('a state run does not need it')")
    flags = shlex.split(f"{TINY} --total-timesteps 40 --run-dir run")
    run([sys.executable, "mine.py", *flags], cwd=tmp_path, check=True)
    config = json.loads((tmp_path / "run/config.json").read_text())
    assert config["method"] == config["args"]["exp_name"] == "mine"
