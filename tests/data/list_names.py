"""List a checkout's public names, with arguments and defaults. A script's flags are the arguments of its Args.

cd RELEASED_CHECKOUT && python PATH/TO/list_names.py > released_names.json
"""

import ast
import dataclasses
import importlib
import inspect
import json
import os
import sys
from pathlib import Path


def arguments(function):
    """Each argument as NAME or NAME=DEFAULT, in order. Those that can only be given by name start with *."""
    found = []
    for name, each in inspect.signature(function).parameters.items():
        default = "" if each.default is each.empty else f"={each.default!r}"
        found.append({each.KEYWORD_ONLY: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "") + name + default)
    return found


def defined_in(module, with_imports):
    for node in ast.parse(inspect.getsource(module)).body:
        if isinstance(node, ast.ImportFrom) and with_imports:
            yield from ((alias.name, node) for alias in node.names if node.level or node.module == "common")
        for target in getattr(node, "targets", [getattr(node, "target", node)]):
            name = getattr(target, "name", getattr(target, "id", "_"))
            if not name.startswith("_"):
                yield name, node


def attributes(node):
    """What a class's methods assign to self."""
    for each in ast.walk(node):
        assigned = isinstance(each, ast.Attribute) and isinstance(each.ctx, ast.Store)
        if assigned and getattr(each.value, "id", "") == "self" and not each.attr.startswith("_"):
            yield each.attr


def names(root, with_imports=False):
    """`with_imports` counts a name that a module now takes from another of ours, or a class inherits."""
    found = {f"common.{name}": [] for name in importlib.import_module("common").__all__}
    for path in sorted([*root.glob("algos/*_continuous.py"), *root.glob("common/[a-z]*.py")]):
        module = importlib.import_module(f"{path.parent.name}.{path.stem}")
        for name, node in defined_in(module, with_imports):
            value, where = getattr(module, name), f"{module.__name__}.{name}"
            plain = name[0] == "_" or not callable(value) or (inspect.isclass(value) and issubclass(value, Exception))
            found[where] = [] if plain else arguments(value)
            if inspect.isclass(value):
                found |= {f"{where}.{attribute}": [] for attribute in attributes(node)}
                inherited = {k: v for base in value.__mro__[:0:-1] if with_imports for k, v in vars(base).items()}
                for member, each in (inherited | dict(vars(value))).items():
                    if member == "__call__" or not member.startswith("_"):
                        is_method = inspect.isfunction(each)
                        if is_method or not dataclasses.is_dataclass(value) or isinstance(each, property):
                            found[f"{where}.{member}"] = arguments(each) if is_method else []
    return found


if __name__ == "__main__":
    sys.path.insert(0, os.getcwd())
    lines = [f"{json.dumps(name)}: {json.dumps(each)}" for name, each in names(Path.cwd()).items()]
    print("{\n" + ",\n".join(lines) + "\n}")
