"""What the seven scripts share is identical to the letter. Other scripts in algos/ are ignored."""

import ast
import difflib
import re

import pytest
from helpers import METHODS, ROOT

OWN = {"distance", "normalisation", "check_method", "Representation"}  # each method defines its own
OWN_FLAGS = ("layer_norm", "latent_dim", "learning_rate")


def source(method):
    return (ROOT / f"algos/{method}_continuous.py").read_text()


def definitions(method):
    text = source(method)
    lines, nodes = text.splitlines(), [node for node in ast.parse(text).body if hasattr(node, "name")]
    return {node.name: "\n".join(lines[node.lineno - 1 : node.end_lineno]) for node in nodes}


def shared_lines(method):
    """The script without its docstring, method section, own flags and own checks."""
    text = re.sub(r'(?s)^""".*?"""', "", source(method))
    text = re.sub(r"(?s)(class Args\(RunArgs\):.*?\n).*?(    layer_norm:)", r"\1\2", text)
    text = re.sub(r"(?s)# -+ The method -+\n.*?(# -+ Networks)", r"\1", text)
    text = re.sub(r"(?s)def (check_method|normalisation)\(.*?\n\n\n", "", text)
    lines = [line for line in text.splitlines() if not line.strip().startswith(tuple(f"{f}:" for f in OWN_FLAGS))]
    return [line for line in lines if not re.search(r"self\.(reward_range|layer_norm)", line)]


def difference(a, b, names):
    return list(difflib.unified_diff(a, b, *names, lineterm="", n=0))


@pytest.mark.parametrize("method", ["deepmdp", "dbc", "rdbc", "mico", "rap"])
def test_the_scripts_share_everything_but_the_method(method):
    assert not (lines := difference(shared_lines("simsr"), shared_lines(method), ["simsr", method])), "\n".join(lines)


def test_sac_only_leaves_out_the_representation_step():
    lines = difference(shared_lines("simsr"), shared_lines("sac"), ["simsr", "sac"])
    hunks = "\n".join(lines[2:]).split("@@")[2::2]
    assert not [line for line in lines[2:] if line[0] == "+"], "\n".join(lines)
    assert all(re.search("representation|isolated|check_method|functools", hunk) for hunk in hunks), "\n".join(lines)


def test_helpers_of_the_same_name_are_the_same():
    seen = {}
    for method in METHODS:
        for name, text in definitions(method).items():
            if name not in OWN | {"Args", "Agent", "train", "check_args"}:
                first, expected = seen.setdefault(name, (method, text))
                lines = difference(expected.splitlines(), text.splitlines(), [first, method])
                assert not lines, "\n".join(lines)
    assert {"zp_loss", "wasserstein", "metric_bound", "latent_model"} <= seen.keys()


@pytest.mark.parametrize("method", METHODS)
def test_a_script_reads_in_order(method):
    text = source(method)
    marks = ["class Args(", "Networks -", "Replay -", "The update -", "def train(", "def main(", "def check_args("]
    if method != "sac":
        marks.insert(1, "The method -")
    places = [text.index(mark) for mark in marks]
    assert places == sorted(places)
