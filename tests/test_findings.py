"""The rule for a verdict, and which runs each claim sets against which."""

import itertools

import numpy as np
import pandas as pd
import pytest
import report
from _report import claims, results, statistics, verdicts
from helpers import ROOT
from scipy import stats
from test_report import edit_config, fake_run
from test_sweep import sweep

from common.run.config import read_config


def test_the_interval_is_scipys_on_one_task_and_worked_by_hand_on_two():
    rng = np.random.default_rng(0)
    for m, n in [(3, 3), (3, 12), (7, 4)]:
        a, b = rng.normal(500, 80, m), rng.normal(450, 10, n)
        welch = stats.ttest_ind(a, b, equal_var=False).confidence_interval()
        assert statistics.difference([a], [b])[1:] == pytest.approx(tuple(welch))
        paired = stats.ttest_rel(a[:3], b[:3]).confidence_interval()
        assert statistics.difference([a[:3] - b[:3]])[1:] == pytest.approx(tuple(paired))
    # Four samples of 3 with s = 3: the variance is 4 · (9 / 3) / 2² = 3, with 8 degrees of freedom. t = 2.306.
    spread = np.array([-3.0, 0, 3])
    found = statistics.difference([spread + 10, spread + 900], [spread, spread + 870])
    assert found == pytest.approx((20, 20 - 2.306 * 3**0.5, 20 + 2.306 * 3**0.5), abs=1e-3)
    assert statistics.difference([np.ones(3)], [np.zeros(3)]) == (1, 1, 1)


@pytest.mark.parametrize(
    ("low", "high", "greater", "similar"),
    [
        (1, 99, "holds", "holds"),
        (-1, 101, "open", "open"),
        (-99, -1, "contradicted", "holds"),
        (101, 300, "holds", "contradicted"),
        (-300, -101, "contradicted", "contradicted"),
        (-300, 300, "open", "open"),
        (0, 0, "open", "open"),
        (5, 5, "open", "open"),
    ],
)
def test_the_verdicts(low, high, greater, similar):
    assert (statistics.verdict(low, high), statistics.verdict(low, high, 100)) == (greater, similar)


@pytest.mark.parametrize("tasks", [1, 3])
def test_equal_arms_seldom_hold_and_distant_ones_mostly_do(tasks):
    rng = np.random.default_rng(0)

    def share(gap):
        draws = [(rng.normal(gap, 1, (tasks, 3)), rng.normal(0, 2, (tasks, 5))) for _ in range(1000)]
        return np.mean([statistics.verdict(*statistics.difference(a, b)[1:]) == "holds" for a, b in draws])

    assert 0.005 < share(0) < 0.04 and share(6) > 0.9  # the first is 0.025 in theory


def add(root, arms, seeds=3, more="", **own):
    for case, score in arms.items():
        for seed in range(seeds):
            fake_run(root, score + 10 * seed, f"{case} {more} --seed {seed}", total=10_000, **own)


def judged(root):
    table = verdicts.judge(results.read_runs(root), []).query("verdict != 'untested'")
    return {(row.a, row.b, row.measure): (round(row.difference, 3), row.verdict) for row in table.itertuples()}


def test_each_claim_takes_its_own_arms_and_no_others(tmp_path):
    arms = {"simsr": 600, "simsr --metric-coef 0": 900, "deepmdp": 300, "deepmdp --layer-norm": 590}
    arms |= {"simsr --basic": 500, "simsr --basic --zp-coef 0": 495, "simsr --isolated": 50}
    arms |= {"sac --batch-size 64": 1, "sac --noise-std 2": 1, "sac --layer-norm": 1, "sac --env-id walker-run": 1}
    add(tmp_path, arms, more="--hidden-dim 8")
    add(tmp_path, {"rap": 1}, seeds=2, more="--hidden-dim 8")
    assert judged(tmp_path) == {
        ("simsr", "deepmdp", "return"): (300, "holds"),
        ("simsr", "deepmdp", "df"): (0.3, "holds"),
        ("deepmdp --layer-norm", "deepmdp", "return"): (290, "holds"),
        ("deepmdp --layer-norm", "deepmdp", "df"): (0.29, "holds"),
        ("deepmdp --layer-norm", "simsr", "return"): (-10, "holds"),
        ("simsr --basic", "simsr --basic --zp-coef 0.0", "return"): (5, "open"),
        ("simsr", "simsr --isolated", "df"): (0.61 - 0.25, "holds"),
        ("simsr", "simsr --metric-coef 0.0", "return"): (-300, "contradicted"),
        ("simsr", "simsr --metric-coef 0.0", "df"): (-0.3, "contradicted"),
    }


def test_claims_about_noise_pair_one_agent_with_itself_and_ood_is_paired(tmp_path):
    clips = "--background-dir a --eval-background-dir b --background-frames 50"
    arms = {"sac --noise none": 500, f"sac --noise video-gray {clips}": 490, f"sac --noise image {clips}": 400}
    add(tmp_path, arms | {f"sac --noise video {clips}": 300, "dbc --noise gaussian": 0}, more="--obs pixels")
    add(tmp_path, {"rap --noise-std 0.2": 900, "rap --noise-std 8": 100}, more="--noise projection --layer-norm")
    gray, colour = (f"sac on {noise} --background-frames 50" for noise in ("video-gray", "video"))
    weak, strong = (f"rap --layer-norm on projection σ={std} m=32" for std in (0.2, 8))
    assert judged(tmp_path) == {
        (weak, strong, "return"): (800, "holds"),
        ("sac on none", gray, "return"): (10, "holds"),
        ("sac, ID", "sac, OOD", "return"): (30.41, "holds"),  # unpaired, the seeds' spread would widen it
        (f"ID − OOD of {colour}", f"ID − OOD of {gray}", "return"): (-0.19, "contradicted"),
    }


def test_arms_on_different_clips_are_not_compared_and_the_labels_say_so(tmp_path):
    for noise, clips in {"video": "a", "video-gray": "b"}.items():
        add(
            tmp_path,
            {f"sac --noise {noise}": 300},
            more=f"--obs pixels --background-dir /{clips} --eval-background-dir /c",
        )
    assert judged(tmp_path) == {}
    assert set(results.read_runs(tmp_path).setting) == {"video --background-dir a", "video-gray --background-dir b"}


def test_outside_dmc_nothing_matches_and_each_task_is_judged_alone(tmp_path):
    tasks = {"cartpole-swingup": (100, 700), "walker-run": (100, 500), "HalfCheetah-v5": (3000, 1000)}
    for task, (ours, theirs) in (tasks | {"MountainCarContinuous-v0": (94, 0)}).items():
        add(tmp_path, {"simsr": ours, "sac": theirs, "simsr --rp-coef 1": theirs}, more=f"--env-id {task}")
    table = verdicts.judge(results.read_runs(tmp_path), []).query("measure == 'return'")
    assert results.over_tasks(results.summarise(results.read_runs(tmp_path)), "return")[1] == [*tasks][:2]
    assert {(row.relation, row.env_ids): round(row.difference) for row in table.itertuples()} == {
        (">", "cartpole-swingup walker-run"): -500,
        (">", "HalfCheetah-v5"): 2000,
        (">", "MountainCarContinuous-v0"): 94,
        ("≈", "cartpole-swingup walker-run"): 500,
    }


@pytest.mark.parametrize("spread", [0, 0.1])
def test_arms_that_never_score_do_not_match(spread, tmp_path):
    for case, seed in itertools.product(["simsr", "simsr --rp-coef 1"], range(3)):
        fake_run(tmp_path, spread * seed, f"{case} --seed {seed}", total=10_000)
    assert [verdict for _, verdict in judged(tmp_path).values()] == ["open"]


@pytest.mark.parametrize(("sources", "seeds"), [([1, 2, 3], 3), ([1, 1, 1], 1)])
def test_loaded_runs_test_no_claim_and_count_once_for_each_agent(sources, seeds, tmp_path):
    for (case, score), seed in itertools.product({"simsr": 600, "simsr --rp-coef 1": 590}.items(), range(3)):
        folder = fake_run(tmp_path, score + seed, f"{case} --seed {seed}", total=10_000, load="/gone")
        source = read_config(folder)
        edit_config(folder, loaded=source | {"args": source["args"] | {"seed": sources[seed], "load": None}})
    assert judged(tmp_path) == {} and list(results.summarise(results.read_runs(tmp_path)).seeds) == [seeds] * 2


@pytest.mark.parametrize(
    ("obs", "change", "mark"),
    [
        ("state", {"script_sha256": "edited"}, "the script of simsr"),
        ("pixels", {"versions": {"mujoco": "3.12.0"}}, "MuJoCo"),
        ("state", {"versions": {"mujoco": "3.12.0"}}, ""),
    ],
)
def test_a_verdict_across_versions_is_marked(obs, change, mark, tmp_path, capsys):
    for (arm, flags), seed in itertools.product({"simsr": "", "simsr_basic": "--basic"}.items(), range(3)):
        (tmp_path / arm).mkdir(exist_ok=True)
        folder = fake_run(tmp_path / arm, 100 + seed, f"simsr --obs {obs} --seed {seed} {flags}", total=10_000)
        edit_config(folder, **{"script_sha256": "first", "versions": {"mujoco": "3.11.0"}} | (change if flags else {}))
    report._main(tmp_path, contrast=("simsr", "simsr_basic"))  # as the sweep names its folders
    assert set(pd.read_csv(tmp_path / "report/findings.csv").dropna(subset="low").mixed.astype(object).fillna("")) == {
        mark
    }
    assert ("| open† |" in (tmp_path / "report/report.md").read_text()) == bool(mark)
    assert "does simsr beat simsr --basic? Open for return" in capsys.readouterr().out


def test_a_verdict_across_rules_for_banks_is_marked(tmp_path):
    for method, version in {"rap": 3, "sac": 2}.items():
        add(tmp_path, {method: 100}, more="--obs pixels --noise video --background-dir a", bank_version=version)
    assert list(verdicts.judge(results.read_runs(tmp_path), []).mixed.dropna()) == ["the rule that fills a bank"]


def test_the_report_opens_with_a_users_contrast_and_the_claims(tmp_path, capsys):
    add(tmp_path, {"simsr": 500, "sac": 100})
    add(tmp_path, {"sac": 700}, method="mine")
    report._main(tmp_path, contrast=("mine", "simsr"))
    text, table = (tmp_path / "report/report.md").read_text(), pd.read_csv(tmp_path / "report/findings.csv")
    # s = 10 in both arms, so the half-width is t(0.975, 4) · 10 · √(2/3) = 2.776 · 8.165 = 22.7.
    assert "does mine beat simsr? Yes for return, +200 (+177 to +223)" in capsys.readouterr().out
    assert list(table.iloc[0][:10]) == [
        *("does mine beat simsr?", "mine", "simsr", "return", 1, 10_000),
        *(pytest.approx(each, abs=0.1) for each in (200, 177.3, 222.7)),
        "holds",
    ]
    assert text.startswith("# Report\n\n## Findings") and text.count("`benchmark/sweep.sh ") == len(claims.CLAIMS) - 1
    assert all((tmp_path / f"report/findings.{kind}").exists() for kind in ("png", "pdf", "tex"))
    for labels, message in {("mine",): "in pairs", ("mine", "simsrr"): "labels of the folder's runs"}.items():
        with pytest.raises(SystemExit, match=message):
            report._main(tmp_path, contrast=labels)


def test_a_contrast_tells_speed_from_final_return(tmp_path):
    for (case, halfway), seed in itertools.product({"simsr": 700, "sac": 100}.items(), range(3)):
        folder = fake_run(tmp_path, 0, f"{case} --seed {seed}", total=20_000)
        (folder / "eval.csv").write_text(f"step,return,df\n0,0,0\n10000,{halfway},0\n20000,{800 + seed},0\n")
    table = verdicts.judge(results.read_runs(tmp_path), [("simsr", "sac")]).head(2)
    assert table[["measure", "difference", "verdict"]].to_numpy().tolist() == [
        ["return", 0, "open"],
        ["return_over_run", pytest.approx(600 / 3), "holds"],
    ]


@pytest.mark.slow
@pytest.mark.parametrize("study", sorted({claim.study for claim in claims.CLAIMS}))
def test_the_command_for_an_untested_claim_would_test_it(study, tmp_path):
    options = "--dry-run --envs walker-run --seeds 1 --background-dir a --eval-background-dir b"
    for line in sweep(*study.split(), *options.split(), check=True).stdout.splitlines():
        case = line.rpartition("algos/")[2].replace("_continuous.py", "")
        add(tmp_path, {case: 1}, more="--total-timesteps 10000")
    table = verdicts.judge(results.read_runs(tmp_path), [])
    assert {claim.text for claim in claims.CLAIMS if claim.study == study} <= set(table.dropna(subset="low").claim)


@pytest.mark.parametrize(("study", "task"), [("findings", "cheetah-run"), ("findings-long", "finger-turn_hard")])
def test_the_published_intervals_follow_from_the_committed_curves(study, task):
    folder = ROOT / "benchmark/results" / study

    def scores(label, measure):
        agent, _, setting = label.partition(" on ")
        arm = agent.removesuffix(".0").replace(" --", "_").replace(" ", "-")
        noise = (setting or "gaussian σ=8").replace(" m=32", "").replace(" σ=", "_").replace(" m=", "_")
        curves = [pd.read_csv(path) for path in (folder / task / noise / arm).glob("*/eval.csv")]
        measure += "_isolated" * ("--isolated" in agent)
        return [curve[measure][curve.step > curve.step.max() * 1.95 / 2.05].mean() for curve in curves]

    published = pd.read_csv(folder / "findings.csv").query("verdict != 'untested'")
    assert len(published)
    for row in published.itertuples():
        welch = stats.ttest_ind(scores(row.a, row.measure), scores(row.b, row.measure), equal_var=False)
        assert (row.low, row.high) == pytest.approx(tuple(welch.confidence_interval()))


def final(curve):
    return dict(curve.iloc[-1], return_over_run=curve["return"].mean())


def test_the_published_intervals_on_bodies_follow_from_the_committed_curves():
    folder = ROOT / "benchmark/results/bodies"

    def scores(row, label):
        noise = "bodies" if row.setting == "bodies" else "gaussian_2_40"
        arm = label.replace(".0", "").replace(" --", "_").replace(" ", "-")
        paths = (folder / row.env_ids / noise).glob(f"{arm}_total-timesteps-*/*/eval.csv")
        return [final(pd.read_csv(path))[row.measure] for path in paths]

    published = pd.read_csv(folder / "findings.csv").query("verdict != 'untested'")
    assert published.claim.str.startswith("does").sum() == 4 * 3 * len(list(folder.glob("*/*/")))
    for row in published.itertuples():
        welch = stats.ttest_ind(scores(row, row.a), scores(row, row.b), equal_var=False)
        assert (row.low, row.high) == pytest.approx(tuple(welch.confidence_interval()))


def test_the_published_intervals_on_pixels_follow_from_the_committed_curves():
    folder = ROOT / "benchmark/results/pixels-small"

    def scores(row, label):
        """A label is such as "rap", "sac on none", "sac, OOD" or "ID − OOD of sac on video"."""
        arm, _, side = label.removeprefix("ID − OOD of ").partition(", ")
        method, _, setting = arm.partition(" on ")
        noise = (setting or row.setting).split()[0]
        paths = sorted((folder / "walker-stand" / noise / method).glob("*/eval.csv"))
        finals = pd.DataFrame(final(pd.read_csv(path)) for path in paths)
        if label.startswith("ID − OOD"):
            return finals["return"] - finals.return_ood
        return finals["return_ood" if side == "OOD" else row.measure]

    published = pd.read_csv(folder / "findings.csv").query("verdict != 'untested'")
    assert len(published)
    for row in published.itertuples():
        a, b = scores(row, row.a), scores(row, row.b)
        is_paired = row.b.endswith(", OOD")
        test = stats.ttest_rel(a, b) if is_paired else stats.ttest_ind(a, b, equal_var=False)
        assert (row.low, row.high) == pytest.approx(tuple(test.confidence_interval()))
