"""Which version of a script is running. Its file may be edited at any time after Python has read it."""

import hashlib
import marshal
from pathlib import Path
from types import CodeType

_hashes: dict[str, str] = {}  # by the script's path


def file_hash(path: str | Path) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def note_script(code: CodeType) -> None:
    """Call this with a script's own code, while it is being imported."""
    if code.co_name != "<module>" or not Path(code.co_filename).is_file():
        return
    source = Path(code.co_filename).read_bytes()
    try:
        is_unchanged = compile(source, code.co_filename, "exec", dont_inherit=True) == code
    except SyntaxError:
        is_unchanged = False
    # If the file has changed already, the hash is that of the running code, which no file will match.
    _hashes[code.co_filename] = hashlib.sha256(source if is_unchanged else marshal.dumps(code)).hexdigest()


def running_hash(script: str) -> str:
    """A script that takes its `Args` from another has not been noted, and is read now."""
    return _hashes.get(script) or file_hash(script)
