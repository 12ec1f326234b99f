"""Run a script on the CPU with its update compiled. Its flags, folder and output are the usual ones.

    python benchmark/compiled.py algos/simsr_continuous.py --noise-std 4

Either kind of run can resume the other's folder. config.json lists the compiled legs' steps under "compiled".
"""

import ast
import json
import sys
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

import _shared  # noqa: F401  # finds common/

from common import RunError, require


def _record_leg(script: Any, folder: Path, first: int, last: int) -> None:
    """Note that steps `first` to `last` were compiled. What a killed leg noted beyond `first` was never saved."""
    config = script.read_config(folder)
    earlier = [[start, min(end, first)] for start, end in config.get("compiled", []) if start < first]
    config["compiled"] = [*earlier, [first, last]]
    script.write_atomically(folder / "config.json", json.dumps(config, indent=1).encode())


def _compile_training(script: Any) -> None:
    """Have the script's `train` use the compiled update, and note that with each checkpoint."""
    from _compiler import CompiledUpdate, require_toolchain  # only here, since it refuses another PyTorch

    train = script.train
    check_args = script.check_args

    def check_args_and_toolchain(args: Any) -> Any:
        device = check_args(replace(args, device="cpu") if args.device == "auto" else args)
        require_toolchain(device)
        return device

    def train_compiled(*parts: Any) -> Any:
        agent = next(part for part in parts if isinstance(part, script.Agent))
        run = next(part for part in parts if isinstance(part, script.Run))
        first = run.step
        save = run.save

        def record_and_save(*args: Any, **kwargs: Any) -> None:
            if run.step > first:
                _record_leg(script, run.folder, first, run.step)
            save(*args, **kwargs)

        agent.update = CompiledUpdate(agent)
        run.save = record_and_save
        return train(*parts)

    script.check_args = check_args_and_toolchain
    script.train = train_compiled


def _run(path: Path, flags: list[str]) -> None:
    """Run the script as Python would, with a pause before its last block, `if __name__ == "__main__":`."""
    require(path.is_file(), f"There is no script {path}. Give one first, such as algos/simsr_continuous.py.")
    statements = ast.parse(path.read_bytes(), path).body
    unlike = f"{path} is not laid out like the scripts in algos/"
    ends_in_main = statements and ast.unparse(statements[-1]).startswith("if __name__ == '__main__':")
    require(ends_in_main, f'{unlike}. End it with its `if __name__ == "__main__":` block.')

    script = sys.modules["__main__"] = ModuleType("__main__")
    script.__file__ = str(path.absolute())
    sys.argv = [str(path), *flags]
    sys.path.insert(0, str(path.resolve().parent))
    exec(compile(ast.Module(statements[:-1], []), script.__file__, "exec"), vars(script))
    for name in ("Agent", "Run", "check_args", "train", "read_config", "write_atomically"):
        require(hasattr(script, name), f"{unlike}. It must define {name}.")
    _compile_training(script)
    exec(compile(ast.Module(statements[-1:], []), script.__file__, "exec"), vars(script))


if __name__ == "__main__":
    if sys.argv[1:] in ([], ["-h"], ["--help"]):
        print(__doc__)
        sys.exit(0 if sys.argv[1:] else 2)
    try:
        _run(Path(sys.argv[1]), sys.argv[2:])
    except RunError as error:
        sys.exit(f"error: {error}")
