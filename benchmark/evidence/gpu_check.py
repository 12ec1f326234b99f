"""Settle whether the scripts work on this machine's GPU, and how fast, in under eight minutes.

It runs the CUDA tests and the speed benchmark, carries on after a failure, and ends with a block to paste.
"""

import contextlib
import importlib.util
import os
import platform
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path
from xml.etree import ElementTree

import torch
import tyro

_ROOT = Path(__file__).resolve().parents[2]
_RENDERER = """
from common import EnvArgs, Noise, make_envs
envs = make_envs(EnvArgs(obs="pixels", num_envs=1), Noise())
print(envs.metadata["renderer"])
envs.close()
"""
_SPEED = ["-u", "benchmark/speed.py", "--sim-envs", "--algos", "simsr", "--rounds", "5"]
_STATE = ["--steps", "5000", "--buffer-size", "100000"]
_PIXELS = ["--obs", "pixels", "--steps", "0", "--buffer-size", "1000", "--eval-episodes", "1", "--anchors", "250"]
_REHEARSED_PIXELS = ["--image-size", "32", "--batch-size", "8", "--anchors", "4", "--action-repeat", "100"]


def _run(words: list[str], seconds: float, environment: dict[str, str]) -> tuple[bool, str]:
    """Whether Python succeeded with these arguments, and its output or the end of its complaint."""
    print(f"running: python {' '.join(words).splitlines()[0]}", file=sys.stderr, flush=True)
    pipe = subprocess.PIPE
    with subprocess.Popen(
        [sys.executable, *words], cwd=_ROOT, env=environment, stdout=pipe, stderr=pipe, text=True, process_group=0
    ) as process:
        try:
            output, errors = process.communicate(timeout=seconds)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            return False, f"{process.communicate()[0][-2000:]}\nstopped after {seconds} s".strip()
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # its workers and its runs too
    if process.returncode:
        print(output, errors, file=sys.stderr)
        return False, "\n".join([output.strip(), *errors.strip().splitlines()[-3:]]).strip()
    return True, output.strip()


def _read_tests(path: Path) -> tuple[bool, str]:
    """From pytest's JUnit file. A skipped test has settled nothing, so it does not pass."""
    cases = list(ElementTree.parse(path).iter("testcase"))
    faults = []
    for case in cases:
        for outcome in case:
            if outcome.tag in ("failure", "error", "skipped"):
                reason = outcome.get("message", "").partition("\n")[0][:150]
                faults.append(f"{outcome.tag}: {case.get('name')}: {reason}")
                break
    return bool(cases) and not faults, "\n".join([f"{len(cases) - len(faults)} of {len(cases)} passed", *faults])


def _tests(selection: str, seconds: float, environment: dict[str, str]) -> tuple[bool, str]:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "tests.xml")
        words = ["-um", "pytest", "-v", "tests/test_cuda.py", "-m", "cuda", "-k", selection, f"--junitxml={path}"]
        ended, output = _run(words, seconds, environment)
        if not path.exists():
            return False, output
        passed, summary = _read_tests(path)
    return ended and passed, summary


def _machine() -> str:
    card = "no GPU: this is a rehearsal on the CPU, and settles nothing"
    if torch.cuda.is_available():
        card = "{}, compute capability {}.{}".format(torch.cuda.get_device_name(), *torch.cuda.get_device_capability())
    driver = "unknown"
    if shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
        driver = subprocess.run(query, capture_output=True, text=True).stdout.partition("\n")[0]
    versions = ", ".join(f"{name} {version(name)}" for name in ("torch", "mujoco", "dm_control", "gymnasium"))
    system = f"Python {platform.python_version()}, {platform.system()}, {os.cpu_count()} cores"
    return f"card: {card}\ndriver: {driver}, CUDA {torch.version.cuda}\nversions: {versions}, {system}"


def _main(rehearse: bool = False) -> None:
    """Args:
    rehearse: run what can run on the CPU, to try this program itself. It never passes
    """
    if not torch.cuda.is_available() and not rehearse:
        sys.exit(f"error: PyTorch {torch.__version__} finds no CUDA GPU. docs/speed.md says which build a card needs.")
    if not importlib.util.find_spec("pytest"):
        sys.exit("error: the CUDA tests need pytest. Run: pip install -r requirements-dev.txt")
    started = time.monotonic()
    environment = os.environ | ({"REHEARSE_ON_CPU": "1"} if rehearse else {})
    device = ["--device", "cpu"] if rehearse else ["--device", "cuda", "--cuda-graph"]
    pixels = _PIXELS + _REHEARSED_PIXELS if rehearse else _PIXELS
    results = {  # the limits sum to 460 s
        "renderer": _run(["-c", _RENDERER], 30, environment),
        "tests of the update": _tests("not run", 90, environment),
        "tests of whole runs": _tests("run", 160, environment),
        "speed on state": _run([*_SPEED, *_STATE, *device], 110, environment),
        "speed on pixels": _run([*_SPEED, *pixels, *device], 70, environment),
    }
    passed = not rehearse and all(ok for ok, _ in results.values())
    print("```text\n" + _machine())
    for name, (ok, output) in results.items():
        print(f"\n{name}: {'ok' if ok else 'FAILED'}\n{output}")
    print(f"\n{'PASSED' if passed else 'NOT PASSED'}, in {time.monotonic() - started:.0f} s\n```")
    sys.exit(not passed)


if __name__ == "__main__":
    tyro.cli(_main, description=__doc__)
