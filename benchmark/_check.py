"""Let the scripts refuse a sweep's flags before it starts.

Standard input has each command's word count and then its words, NUL-separated. The arguments are the tasks.
"""

import itertools
import sys
from dataclasses import replace
from pathlib import Path

from _shared import script

from common import EnvArgs, Noise, RunError, make_envs, require


def _check(path: str, *flags: str) -> None:
    module = script(Path(path).stem.removesuffix("_continuous"))
    if hasattr(module, "check_args"):  # a user's script may be built differently
        args = module.parse_args(list(flags))
        module.check_args(replace(args, device="cpu", cuda_graph=False))  # the runs may be for another machine
        for folder in filter(None, [args.background_dir, args.eval_background_dir]):
            require(Path(folder).is_dir(), f"There is no background folder {folder}.")


if __name__ == "__main__":
    try:
        words = iter(sys.stdin.read().split("\0")[:-1])
        for count in words:
            _check(*itertools.islice(words, int(count)))
        for env_id in sorted(sys.argv[1:], key=lambda name: "escape" not in name):  # the task that renders goes first
            make_envs(EnvArgs(env_id, num_envs=1), Noise()).close()
    except RunError as error:
        sys.exit(f"error: {error}")
