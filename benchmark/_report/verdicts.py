"""Finds the contrasts that a folder of runs allows, and judges each."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import pandas as pd

from common import EnvArgs

from . import statistics
from .claims import CLAIMS, Claim
from .results import versions

COLUMNS = ["claim", "a", "b", "measure", "tasks", "steps", "difference", "low", "high", "verdict"]
COLUMNS += ["relation", "margin", "seeds", "env_ids", "setting", "protocol", "mixed"]
_NO_SCORE = 10  # of DMC's 1,000. Two arms below it would match whatever they had learned


class _Group(NamedTuple):
    """Runs that differ in task and seed alone. `first` is one of them."""

    first: Any
    runs: pd.DataFrame


def _terms(arm: str) -> dict[str, Any]:
    method, *flags = f" {arm}".split(" --")
    terms: dict[str, Any] = {"method": method.strip()} if method else {}
    for flag in flags:
        name, _, text = flag.partition(" ")
        value: Any = text or True
        with contextlib.suppress(ValueError):
            value = float(text)
        terms[name.replace("-", "_")] = value
    return terms


def _design_flags() -> set[str]:
    """The flags that some claim about methods turns on. Such a claim is about their defaults, unless it names them."""
    arms = [_terms(arm.format("any")) for claim in CLAIMS for arm in (claim.a, claim.b) if arm]
    return {name for arm in arms if "method" in arm for name in arm}


def _members(groups: list[_Group], arm: dict[str, Any], obs: str) -> list[tuple[_Group, dict[str, Any]]]:
    """The groups in an arm, each with all that the arm leaves open."""
    barred = _design_flags() if "method" in arm else {"isolated"}  # an isolated run's agent would repeat SAC
    found = []
    for group in groups:
        terms = group.first.terms
        rest = {name: value for name, value in terms.items() if name not in arm}
        from_scratch = not terms["training"]  # as in all of the paper's claims
        if from_scratch and terms["obs"] == obs and arm.items() <= terms.items() and not barred & rest.keys():
            found.append((group, rest))
    return found


def _pairs(groups: list[_Group], a: dict[str, Any], b: dict[str, Any], obs: Any) -> Iterator[tuple[_Group, _Group]]:
    for (one, rest), (other, other_rest) in itertools.product(_members(groups, a, obs), _members(groups, b, obs)):
        differing = {name for name in rest | other_rest if rest.get(name) != other_rest.get(name)}
        idle = {name for each in (one, other) for name in EnvArgs(obs=obs, noise=each.first.noise).unused()}
        if differing <= idle:  # a clean background has no clips to agree on
            yield one, other


def _scores(group: _Group, measure: str) -> dict[str, Any]:
    by_task = group.runs.dropna(subset=[measure]).groupby("env_id")[measure]
    return {str(task): each.to_numpy(float) for task, each in by_task if len(each) >= statistics.FEWEST_SEEDS}


def _mixed(arms: list[_Group], tasks: list[str]) -> str:
    """What these runs had in more than one version."""
    runs = pd.concat([arm.runs[arm.runs.env_id.isin(tasks)] for arm in arms])
    scripts = [f"the script of {method}" for method, each in runs.groupby("method").script if versions(each) > 1]
    others = {"MuJoCo": runs.mujoco, "the rule that fills a bank": runs.bank}
    return " and ".join(scripts + [name for name, column in others.items() if versions(column) > 1])


def _judge(claim: str, relation: str, measure: str, a: _Group, b: _Group | None, isolate: bool) -> Iterator[dict]:
    """Rows of findings.csv, for the tasks with enough seeds. `isolate` takes DF from an isolated run's own encoder."""
    arms = [a, b] if b else [a]
    scores = []
    for arm in arms:
        is_of_second_encoder = isolate and measure == "df" and arm.first.isolated
        scores.append(_scores(arm, "df_isolated" if is_of_second_encoder else measure))
    margin = (0.1 if measure.startswith("df") else 100) if relation == "≈" else 0
    same_noise = not b or a.first.setting == b.first.setting
    names = [arm.first.agent if same_noise else f"{arm.first.agent} on {arm.first.setting}" for arm in arms]
    if measure == "gap":
        names = [f"ID − OOD of {name}" for name in names] if b else [f"{names[0]}, ID", f"{names[0]}, OOD"]
    row: dict = {"claim": claim, "a": names[0], "b": names[1], "measure": measure.replace("gap", "return")}
    row |= {"relation": relation, "margin": margin, "steps": a.first.steps, "protocol": a.first.protocol}
    row |= {"setting": a.first.setting if same_noise else ""}
    shared = sorted(set.intersection(*map(set, scores)))
    on_dmc = [task for task in shared if EnvArgs(task).is_dmc]  # a margin, and a mean over tasks, need its one scale
    alone = [[task] for task in shared if task not in on_dmc and not margin]
    for tasks in filter(None, [on_dmc, *alone]):
        samples = [[each[task] for task in tasks] for each in scores]
        difference, low, high = statistics.difference(*samples)
        row |= {"difference": difference, "low": low, "high": high}
        never_score = margin == 100 and all(sample.mean() < _NO_SCORE for arm in samples for sample in arm)
        row["verdict"] = "open" if never_score else statistics.verdict(low, high, margin)
        seeds = sorted({len(sample) for arm in samples for sample in arm})
        row["seeds"] = str(seeds[0]) if len(seeds) == 1 else f"{seeds[0]}–{seeds[-1]}"
        yield row | {"tasks": len(tasks), "env_ids": " ".join(tasks), "mixed": _mixed(arms, tasks)}


def _of_claim(claim: Claim, groups: list[_Group]) -> list[dict]:
    rows: list[dict] = []
    for filling in claim.each:
        a = _terms(claim.a.format(filling))
        pairs: Any = [(group, None) for group, _ in _members(groups, a, claim.obs)]
        if claim.b is not None:
            pairs = _pairs(groups, a, _terms(claim.b.format(filling)), claim.obs)
        for (one, other), measure in itertools.product(pairs, claim.measures):
            rows += _judge(claim.text, claim.relation, measure, one, other, isolate=True)
    return rows


def _of_labels(a: str, b: str, groups: list[_Group]) -> list[dict]:
    question = f"does {a} beat {b}?"
    rows: list[dict] = []
    sides = [[group for group in groups if group.first.agent == label] for label in (a, b)]
    for one, other in itertools.product(*sides):
        if (one.first.protocol, one.first.setting) == (other.first.protocol, other.first.setting):
            for measure in ("return", "return_over_run", "df", "return_ood", "df_ood", "df_isolated"):
                rows += _judge(question, ">", measure, one, other, isolate=False)
    return rows or [{"claim": question, "a": a, "b": b, "verdict": "untested"}]


def judge(runs: pd.DataFrame, contrasts: list[tuple[str, str]]) -> pd.DataFrame:
    """A row per contrast and measure: the user's, and then the paper's. What cannot be tested gets one row."""
    finished = runs[runs.status == "finished"]
    groups = [_Group(next(each.itertuples()), each) for _, each in finished.groupby(["protocol", "setting", "agent"])]
    rows = []
    for a, b in contrasts:
        rows += _of_labels(a, b, groups)
    for claim in CLAIMS:
        rows += _of_claim(claim, groups) or [{"claim": claim.text, "verdict": "untested"}]
    return pd.DataFrame(rows, columns=COLUMNS)
