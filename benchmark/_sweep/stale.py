"""Find a sweep's runs that another version of their script made, and say so or set them aside.

Standard input has each run's script and folder, NUL-separated. The one argument is `name` or `redo`.
"""

import functools
import hashlib
import json
import os
import sys
import time
from pathlib import Path


@functools.cache
def _sha256(script: Path) -> str:
    return hashlib.sha256(script.read_bytes()).hexdigest()


def _is_stale(script: Path, folder: Path) -> bool:
    try:
        config = json.loads((folder / "config.json").read_bytes())
        return any(leg["script_sha256"] != _sha256(script) for leg in [config, *config.get("resumed", [])])
    except (OSError, ValueError, LookupError, TypeError, AttributeError):  # not begun, or for the script to refuse
        return False


def _main(action: str) -> None:
    paths = [Path(os.fsdecode(word)) for word in sys.stdin.buffer.read().split(b"\0")[:-1]]
    stale = {
        folder: script for script, folder in zip(paths[::2], paths[1::2], strict=True) if _is_stale(script, folder)
    }
    if not stale:
        return
    scripts = ", ".join(sorted({script.name for script in stale.values()}))
    found = f"{len(stale)} runs came from another version of the script ({scripts})"
    if action != "redo":
        print(f"{found}. To redo them, add --redo, and --algos to choose which. The old ones are kept aside.")
        return
    prefix = time.strftime(".replaced-%y%m%d-%H%M%S-")  # hidden, so the report ignores them
    for folder in stale:
        folder.rename(folder.with_name(prefix + folder.name))
    print(f"{found}. Their folders' names now start with {prefix}")


if __name__ == "__main__":
    _main(*sys.argv[1:])
