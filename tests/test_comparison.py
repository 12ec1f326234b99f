"""A user's method beside the paper's, the field's statistics, and LaTeX."""

import itertools
import re
import tracemalloc

import numpy as np
import pytest
from _report import comparison, latex, results, statistics
from _report.document import Document, _file_name
from helpers import run
from scipy import stats
from test_report import edit_config, fake_run, write


def compare(root):
    report = Document(root / "report")
    comparison.beside_the_paper(report, results.read_runs(root))
    return report.finish().read_text()


def test_a_new_method_stands_beside_the_seven_published_ones(tmp_path):
    for task, scores in {"walker-run": (690, 710), "cartpole-swingup": (990, 1010)}.items():
        for seed, score in enumerate(scores):
            fake_run(tmp_path, score, f"simsr --env-id {task} --noise-std 8 --seed {seed} --c-t 0.9", method="mine")
        fake_run(tmp_path, 5, f"sac --env-id {task} --noise-std 8 --batch-size 64 --eval-episodes 5")
    text = compare(tmp_path)
    rows = {
        line.split(" | ")[0][2:]: line[:-2].split(" | ")[1:]
        for line in text.replace("*", "").splitlines()
        if line[:1] == "|"
    }
    column = {name: {row: cells[i] for row, cells in rows.items()} for i, name in enumerate(rows["task"])}
    assert len(column) == 9 and "Luo et al." in text
    assert column["simsr (published)"]["walker-run"].startswith("760.6 ± ")
    assert column["sac (published)"]["walker-run"].startswith("635.3 ± ")
    assert column["sac --batch-size 64 --eval-episodes 5"]["rank"] == "–"  # one seed
    # First on cartpole and second on walker, behind the published SimSR. t(0.975, 1) = 12.706.
    assert list(column["mine"].values())[2:] == ["1000.0 ± 127.1", "700.0 ± 127.1", "850.0 ± 1905.9", "1.5", "1", "2"]
    tex = (tmp_path / "report/comparison-gaussian-std8-m32-state.tex").read_text()
    walker = next(line for line in tex.splitlines() if line.startswith("walker-run"))
    assert re.findall(r"\\textbf\{(.*?)\}", walker) == ["760.6"]
    assert stats.ttest_ind_from_stats(760.6, 30.5, 12, 700, 14.14, 2, equal_var=False).pvalue < 0.05  # so 700 is not
    assert "Student-t 95" in tex and re.search(r"seeds & 2 & 1 & \$\\leq\$12", tex)


def test_bold_and_the_verdicts_use_one_test(tmp_path):
    scores = {"sac": (100, 140, 180), "simsr": (420, 570, 720), "rap": (200, 400, 600)}
    for method, seeds in scores.items():
        for seed, score in enumerate(seeds):
            fake_run(tmp_path, score, f"{method} --seed {seed}")
    cells = results.summarise(results.read_runs(tmp_path)).set_index("agent", drop=False).rename_axis(None)
    assert cells.df.sac + cells.df_ci95.sac > cells.df.simsr - cells.df_ci95.simsr  # their intervals overlap
    differ = [
        stats.ttest_ind(scores["simsr"], scores[other], equal_var=False).pvalue < 0.05 for other in ("sac", "rap")
    ]
    assert differ == [True, False] and comparison.leaders(cells, "df") == ["rap", "simsr"]


def test_one_seed_is_neither_bold_nor_ranked_and_mixed_scripts_are_marked_in_every_table(tmp_path):
    fake_run(tmp_path, 771, "simsr --env-id walker-run --noise-std 8")
    for seed, version in enumerate("ab"):
        edit_config(
            fake_run(tmp_path, seed, f"sac --env-id walker-run --noise-std 8 --seed {seed}"), script_sha256=version
        )
    write(tmp_path)
    tables = [next((tmp_path / "report").glob(f"{name}*.tex")).read_text() for name in ("results", "return", "df")]
    assert "| rank | 8 | – | " in compare(tmp_path)
    tables.append((tmp_path / "report/comparison-gaussian-std8-m32-state.tex").read_text())
    assert all(table.count(r"\dag") == 2 and r"\textbf{771" not in table for table in tables)
    assert r"\textbf{760.6}" in tables[-1]


@pytest.mark.parametrize(
    ("flags", "total", "reason"),
    [
        ("--env-id humanoid-run", 2_050_000, "its task, humanoid-run"),
        ("--noise-std 3", 2_050_000, "its noise, gaussian σ=3"),
        ("--noise-correlation 0.9", 2_050_000, "--noise-correlation 0.9"),
        ("--action-repeat 2", 2_050_000, "--action-repeat 2"),
        ("--obs pixels --noise none --camera 1", 2_050_000, "--camera 1"),
        ("--obs pixels --noise none --shadow-size 512", 2_050_000, "--shadow-size 512"),
    ],
)
def test_what_differs_from_the_paper_is_named_and_not_compared(flags, total, reason, tmp_path, capsys):
    fake_run(tmp_path, 1, f"sac {flags}", total=total)
    text = compare(tmp_path)
    assert reason in text and "(published)" not in text and reason in capsys.readouterr().out
    assert results.summarise(results.read_runs(tmp_path)).paper.isna().all()


def test_a_rehearsal_shows_the_tables_shape_under_a_name_of_its_own(tmp_path, capsys):
    for seed in (1, 2):
        fake_run(tmp_path, 999 + seed, f"sac --seed {seed}", total=50_000)
    compare(tmp_path)
    (path,) = (tmp_path / "report").glob("*.tex")
    assert "not-comparable" in path.name and "its length, 50,000 steps" in capsys.readouterr().out
    tex = path.read_text()
    assert "NOT COMPARABLE" in tex and tex.count("(published)") == 7 and "textbf" not in tex and "rank" not in tex


X, Y = [np.array([1.0, 5, 9, 100]), np.array([2.0, 3, 4, 0])], [np.array([5.0, 6, 7]), np.array([1.0, 1, 1, 9, 9])]


def test_the_statistics_on_values_worked_out_by_hand():
    assert statistics.iqm(*X) == (2 + 3 + 4 + 5) / 4
    three = np.array([0.0, 30, 90])  # the middle half holds all of 30, and a quarter of each of the others
    assert statistics.iqm(three) == pytest.approx((0 / 4 + 30 + 90 / 4) / 1.5)
    assert statistics.iqm(three, three + 7) == pytest.approx(statistics.iqm(np.tile(three, 2), three + 7))
    assert statistics.iqm(np.full(12, 900.0), np.full(3, 200.0)) == pytest.approx(550)  # the tasks weigh alike
    assert statistics.improvement(*X, *Y) == pytest.approx((6.5 / 12 + 9 / 20) / 2)
    by_u = [stats.mannwhitneyu(x, y).statistic / (len(x) * len(y)) for x, y in zip(X, Y, strict=True)]
    assert statistics.improvement(*X, *Y) == pytest.approx(np.mean(by_u))
    assert list(statistics.profile(np.array([0, 5, 9]))(*Y)) == pytest.approx([1, (2 / 3 + 2 / 5) / 2, 0])


def test_the_bootstrap_is_stratified_seeded_and_near_the_exact_one():
    assert statistics.with_interval(statistics.iqm, [np.zeros(4), np.full(4, 8.0)]) == (4, 4, 4)
    resamples = itertools.product(*(itertools.product(task, repeat=4) for task in X))
    exact = [np.mean(sorted(a + b)[2:6]) for a, b in resamples]
    _, low, high = statistics.with_interval(statistics.iqm, X)
    assert np.quantile(exact, 0.01) <= low <= np.quantile(exact, 0.04)
    assert np.quantile(exact, 0.96) <= high <= np.quantile(exact, 0.99)
    assert statistics.with_interval(statistics.iqm, X)[1:] == (low, high)


def test_the_bootstraps_memory_does_not_grow_with_pairs_of_seeds():
    tracemalloc.start()
    value, _, _ = statistics.with_interval(statistics.improvement, [np.arange(200.0), np.arange(200.0)])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert value == 0.5 and peak < 50e6  # 2,000 resamples of 200 × 200 pairs are 640 MB


@pytest.mark.parametrize(
    ("seeds", "words", "cell"), [(2, "too few seeds", "| 1.00 |"), (3, "only 3 seeds", "| 1.00 (1.00 to 1.00) |")]
)
def test_few_seeds_are_named(seeds, words, cell, tmp_path):
    for method, seed in itertools.product(("dbc", "sac"), range(seeds)):
        fake_run(tmp_path, seed + 500 * (method == "dbc"), f"{method} --seed {seed}", total=10_000)
    report = Document(tmp_path / "report")
    comparison.field_statistics(report, "any", results.read_runs(tmp_path))
    text = report.finish().read_text()
    assert words in text and f"| dbc | sac {cell}{cell[1:]}" in text  # in return, and in DF


ODD = ["my_r&d", "50%", r"\input{x} $#~^", "[a] --b <|>", "*σ † −", "`q`", "βλ²Δ x₁ é ü≈ 中 🙂"]


def test_names_stay_text_in_latex():
    table = latex.tabular(latex.Table(["method"], [[name] for name in ODD], {(0, 0)}))
    for line in (r"\textbf{my\_r\&d} \\", r"50\% \\", r"\textbackslash{}input\{x\} \$\#", "{[}a] -{}-b"):
        assert line in table
    assert table.isascii() and r"$\beta$$\lambda$\textsuperscript{2}$\Delta$ x\textsubscript{1} \'{e}" in table


@pytest.mark.slow
def test_latex_compiles(tmp_path):
    rows = [[name, "-1.0 ± 2.0"] for name in ODD]
    table = latex.tabular(latex.Table([ODD[3], "a_b (published)"], rows, {(0, 0), (1, 1)}, summary=2, notes=ODD))
    source = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{table}\end{{document}}"
    (tmp_path / "paper.tex").write_text(source)
    result = run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path)
    assert result.returncode == 0, result.stdout


def test_different_titles_get_different_file_names():
    titles = ["σ=0.2", "σ=2", "σ=02", "--noise-mean 3", "--noise-mean -3", "--dir /a/b", "--dir /a-b", "x" * 300]
    names = set(map(_file_name, titles))
    assert len(names) == len(titles) and all(re.fullmatch(r"[a-z0-9-]{1,140}", name) for name in names)
