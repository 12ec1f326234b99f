"""Settle whether the scripts work on this machine's GPU, and how fast, in under ten minutes.

It runs the CUDA tests and the speed benchmark, carries on after a failure, and ends with a block to paste.
"""

import os
import platform
import signal
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path

import torch
import tyro

_TESTS = ["-m", "pytest", "-q", "--tb=line", "tests/test_cuda.py", "-m", "cuda", "-k"]
_SPEED = ["benchmark/speed.py", "--algos", "simsr", "--rounds", "5"]


def _run(words: list[str], seconds: float, environment: dict[str, str]) -> tuple[bool, str]:
    """Whether Python succeeded with these arguments, and the end of its output."""
    print(f"running: python {' '.join(words)}", file=sys.stderr, flush=True)
    root = Path(__file__).resolve().parents[1]
    options: dict = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "process_group": 0}
    with subprocess.Popen([sys.executable, "-u", *words], cwd=root, env=environment, **options) as process:
        try:
            output = process.communicate(timeout=seconds)[0]
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)  # its workers and its runs too
            output = f"{process.communicate()[0]}\nstopped after {seconds} s"
    return not process.returncode, output[-3000:].strip()


def _main(rehearse: bool = False) -> None:
    """Args:
    rehearse: run what can run on the CPU, to try this program itself. It never passes
    """
    if not torch.cuda.is_available() and not rehearse:
        sys.exit(f"error: PyTorch {torch.__version__} finds no CUDA GPU. docs/speed.md says which build a card needs.")
    started = time.monotonic()
    environment = os.environ | {"REHEARSE_ON_CPU" if rehearse else "FAIL_ON_SKIP": "1"}
    pixels = ["--obs", "pixels", "--steps", "0", *["--image-size", "16"] * rehearse]
    results = {  # the limits sum to 590 s
        "tests of the update": _run([*_TESTS, "not run and not compile"], 80, environment),
        "tests of whole runs": _run([*_TESTS, "run"], 190, environment),
        "tests of --compile": _run([*_TESTS, "compile"], 100, environment),
        "speed on state": _run([*_SPEED, "--steps", "4000"], 60, environment),
        "speed on state, compiled": _run([*_SPEED, "--steps", "0", "--compile"], 110, environment),
        "speed on pixels": _run([*_SPEED, *pixels], 50, environment),
    }
    passed = not rehearse and all(ok for ok, _ in results.values())
    card = "none: this rehearsal settles nothing" if rehearse else torch.cuda.get_device_properties(0)
    versions = ", ".join(f"{name} {version(name)}" for name in ("torch", "mujoco", "dm_control", "gymnasium"))
    print(f"```text\ncard: {card}\nCUDA {torch.version.cuda}, {versions}, Python {platform.python_version()}")
    for name, (ok, output) in results.items():
        print(f"\n{name}: {'ok' if ok else 'FAILED'}\n{output}")
    print(f"\n{'PASSED' if passed else 'NOT PASSED'}, in {time.monotonic() - started:.0f} s\n```")
    sys.exit(not passed)


if __name__ == "__main__":
    tyro.cli(_main, description=__doc__)
