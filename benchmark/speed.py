"""Time the update, a whole run, the simulation and a pixel DF, each against a plain baseline.

Any other flag goes to the scripts: python benchmark/speed.py --algos sac simsr --obs pixels --steps 0
"""

import importlib
import resource
import sys
from dataclasses import dataclass, field

import torch
import tyro
from _shared import METHODS, ROOT, script
from _timing import pixel_df, runs, simulation, update

from common import RunError, require
from common.tasks import import_suite


@dataclass
class _Options:
    algos: list[str] = field(default_factory=lambda: METHODS)  # the methods to time
    compile: bool = False  # time the compiled update beside the eager one
    rounds: int = 30  # turns that each timing takes; medians are reported
    steps: int = 10_000  # length of the whole runs that are timed; 0 skips them
    sim_envs: list[str] = field(default_factory=lambda: ["cartpole-swingup", "walker-walk", "cheetah-run"])
    """the DMC tasks whose simulation is timed"""
    anchors: int = 0  # time a pixel DF with this many anchors, which needs OpenGL; an evaluation on walker has 5,000


def _main() -> None:
    options, flags = tyro.cli(_Options, return_unknown_args=True, description=__doc__)
    flags = ["--env-id", "walker-walk", "--threads", "1", *flags]
    require(options.algos and options.rounds > 0, "Give one method or more, and one round or more.")
    for method in options.algos:
        path = f"algos/{method}_continuous.py"
        require((ROOT / path).exists(), f"--algos: there is no {path}.")
        args = script(method).parse_args(flags)
        device = script(method).check_args(args)
    if options.compile:
        importlib.import_module("_compiler").require_toolchain(device)
    if options.steps:  # these go first, since a child's peak memory starts from its parent's
        print("| method | uncompiled run, steps/s | its peak memory, GB |\n|---|---|---|")
        for name in options.algos:
            speed, memory = runs.speed_and_memory(name, flags, options.steps)
            print(f"| {name} | {speed:.0f} | {memory:.2f} |", flush=True)
    if options.anchors:
        import_suite("--anchors")  # before a state task loads dm_control without a renderer
    script(method).set_up_torch(args, device)
    update.print_table(options.algos, flags, options.compile, options.rounds, device)
    if options.steps:
        runs.print_split(method, flags, options.compile, options.steps)
    if options.sim_envs:
        simulation.print_table(args, options.sim_envs, options.rounds)
    if options.anchors:
        pixel_df.print_table(options.anchors, device)
    print(f"Peak memory of this process: {runs.gigabytes(resource.getrusage(resource.RUSAGE_SELF)):.2f} GB")
    if device.type == "cuda":
        print(f"Peak GPU memory of this process: {torch.cuda.max_memory_allocated() / 1e9:.2f} GB")


if __name__ == "__main__":
    try:
        _main()
    except RunError as error:
        sys.exit(f"error: {error}")
