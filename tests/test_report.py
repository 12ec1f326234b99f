"""The report, on made-up run folders whose statistics are worked out by hand."""

import json
import os
import re
import shutil
from dataclasses import asdict, replace

import pandas as pd
import pytest
import report
from _report import figures, results
from helpers import METHODS, parse, script, train


def fake_run(root, score, case="sac", total=2_050_000, upto=None, method=None, **own):
    """A folder whose return is `score` in the scoring window on average, and 0 before it."""
    name, _, flags = case.partition(" ")
    args = asdict(parse(name, f"--total-timesteps {total} {flags}")) | own
    folder = root / str(len(list(root.iterdir())))
    folder.mkdir()
    args["exp_name"] = own.get("exp_name", method or args["exp_name"])
    (folder / "config.json").write_text(json.dumps({"format": 1, "method": method or name, "args": args}))
    rows = []
    for step in range(0, (total if upto is None else upto) + 1, 10_000):
        value = (score + (step - 2_005_000) / 1e4) * (step > 1_950_000) if total == 2_050_000 else score * step / total
        row = {"step": step, "return": value, "df": None if args["noise"] == "none" else value / 1000}
        row |= {"df_isolated": 0.25} if args.get("isolated") else {}
        row |= {"return_ood": 0.999 * value - 30, "df_ood": 0.1} if args["eval_background_dir"] else {}
        rows.append(row)
    pd.DataFrame(rows).to_csv(folder / "eval.csv", index=False)
    return folder


def write(root):
    report._main(root)
    return (root / "report/report.md").read_text(), pd.read_csv(root / "report/summary.csv")


def test_scores_intervals_and_the_papers_value(tmp_path):
    for seed, score in enumerate([800, 850, 900]):
        fake_run(tmp_path, score, f"simsr --noise-std 4 --seed {seed} --threads {seed + 1}")
    fake_run(tmp_path, 700, "sac --noise-std 4")
    text, _ = write(tmp_path)
    # s = 50 and t(0.975, 2) = 4.303, so the half-width is 4.303 · 50 / √3 = 124.2.
    assert "| cartpole-swingup | simsr | 3 | 850.0 ± 124.2 | 0.85 ± 0.12 | 881.2 ± 0.5 |" in text
    assert "| cartpole-swingup | sac | 1 | 700.0 | 0.70 | 858.5 ± 5.6 |" in text


def test_other_settings_and_lengths_are_never_pooled_or_set_against_the_paper(tmp_path):
    fake_run(tmp_path, 1)
    cases = [
        "--batch-size 64",
        "--action-repeat 2",
        "--noise-mean 3",
        "--eval-episodes 2",
        "--layer-norm",
        "--noise-std 3",
    ]
    for seed, flags in enumerate(cases, 2):
        fake_run(tmp_path, seed, f"sac --seed {seed} {flags}")
    fake_run(tmp_path, 9, "sac --seed 9", total=50_000)
    for seed, knob in enumerate([0.1, 0.2]):
        fake_run(tmp_path, 10, f"sac --seed {seed}", method="mine", knob=knob, constant=5)
    text, summary = write(tmp_path)
    assert list(summary.seeds) == [1] * 10 and list(summary.dropna(subset="paper")["return"]) == [pytest.approx(1)]
    assert "| mine --knob 0.2 |" in text and "These runs are short" in text


def test_unfinished_damaged_and_repeated_runs_are_named_and_left_out(tmp_path):
    shutil.copytree(fake_run(tmp_path, 500), tmp_path / "copy")
    fake_run(tmp_path, 1, "sac --seed 2", upto=2_000_000)
    (fake_run(tmp_path, 1, "sac --seed 3") / "config.json").write_text("{")
    (fake_run(tmp_path, 1, "sac --seed 4") / "config.json").unlink()
    for seed, edit in enumerate(
        [
            lambda t: t.rpartition(",")[0],
            lambda t: t.replace("\n2000000,", "\n1990000,"),
            lambda t: t.replace("\n0,-0.0,", "\n0,nan,"),
        ]
    ):
        path = fake_run(tmp_path, 1, f"sac --seed {5 + seed}") / "eval.csv"
        path.write_text(edit(path.read_text()))
    text, summary = write(tmp_path)
    assert (list(summary.seeds), list(summary["return"])) == ([1], [500])
    assert text.count("| damaged: ") == 5 and "| copy | duplicate" in text
    assert "unfinished: at step 2,000,000 of 2,050,000" in text


def test_a_report_of_nothing_finished_still_names_its_runs(tmp_path):
    fake_run(tmp_path, 1, upto=0)
    assert "0 of 1 runs" in write(tmp_path)[0]


def test_methods_are_averaged_over_the_same_tasks_only(tmp_path):
    for task, scores in {"walker-walk": (100, 400), "cheetah-run": (300, 500), "hopper-hop": (9000,)}.items():
        for method, score in zip(METHODS, scores, strict=False):
            fake_run(tmp_path, score, f"{method} --env-id {task}")
    result, tasks = results.over_tasks(results.summarise(results.read_runs(tmp_path)), "return")
    assert tasks == ["cheetah-run", "walker-walk"] and list(result["mean"]) == pytest.approx([200, 450])
    assert list(result.ci95) == pytest.approx([1270.6, 635.3], abs=0.05)  # t(0.975, 1) = 12.706, times half the gap


@pytest.mark.parametrize(
    "style", [{"sep": ";", "decimal": ","}, {"sep": "\t"}, {"quoting": 1}, {"float_format": "%.6E"}]
)
def test_a_csv_that_a_spreadsheet_saved_gives_the_same_score(style, tmp_path):
    path = fake_run(tmp_path, 123.5) / "eval.csv"
    pd.read_csv(path)[::-1].assign(note="checked").to_csv(
        path, index=False, encoding="utf-8-sig", lineterminator="\r\n", **style
    )
    path.write_bytes(path.read_bytes() + style.get("sep", ",").encode() * 2 + b"\r\n")
    assert list(results.read_runs(tmp_path)["return"]) == [pytest.approx(123.5)]


def test_steps_with_thousands_separators_are_not_read_as_fractions(tmp_path):
    (fake_run(tmp_path, 1, total=10_000) / "eval.csv").write_text("step;return;df\n0;1,5;0\n10.000;2,5;0,5\n")
    assert "thousands separators" in results.read_runs(tmp_path).status[0]


def test_names_stay_text(tmp_path):
    fake_run(tmp_path, 1, total=10_000, exp_name="=a|*b*\n<i>$\\x$")
    text, summary = write(tmp_path)
    assert r"| =a\|\*b\* \<i\>\$\\x\$ (sac) |" in text and summary.agent[0].startswith("'=a|")


@pytest.mark.slow
def test_each_view_appears_when_the_runs_allow_it(tmp_path):
    cases = ["sac", "sac --noise-std 2", "sac --noise-dim 2", "simsr", "simsr --basic", "simsr --isolated"]
    cases += [f"sac --noise projection --noise-std {std}" for std in (1, 2)]
    cases += [
        "sac --obs pixels --noise none",
        "sac --obs pixels --noise video --background-dir a --eval-background-dir b",
    ]
    for task in ("walker-walk", "cheetah-run"):
        for case in cases:
            fake_run(tmp_path, 400 + len(case) + len(task), f"{case} --env-id {task}", total=20_000)
    text, summary = write(tmp_path)
    views = ["Noise level: gaussian", "Noise level: projection", "Noise dimension", "Backgrounds", "ID and OOD"]
    views += ["Design and ZP", "DF of isolated", "Task difficulty"]
    assert [view for view in views if f"### {view}" not in text] == []
    assert list(summary.gap.dropna()) == pytest.approx([30.5] * 2, abs=0.1)
    linked = re.findall(r"\]\((.*?)\)", text)
    assert len(linked) == len(set(linked)) and all((tmp_path / "report" / name).exists() for name in linked)


def test_difficulty_uses_only_settings_that_everyone_ran(tmp_path):
    scores = {"sac": 100, "sac --noise-std 2": 60, "rap": 300, "rap --noise-std 2": 140, "rap --noise-std 8": 0}
    for case, score in scores.items():
        fake_run(tmp_path, score, case)
    table, settings = results.difficulty(results.summarise(results.read_runs(tmp_path)))
    assert len(settings) == 2 and list(table.iloc[0]) == pytest.approx([150, 220, 80, 100])


def test_curves_show_the_isolated_encoder_and_tell_all_agents_apart(tmp_path):
    for variant in ("", "--target-trick", "--metric-loss huber"):
        for norm in ("", "--layer-norm"):
            fake_run(tmp_path, 500, f"rdbc {variant} {norm}", total=10_000)
    for method in ("mine", "simsr2"):
        fake_run(tmp_path, 500, "simsr --isolated", total=10_000, method=method)
    runs = results.read_runs(tmp_path)
    assert "mine --isolated" in list(runs.agent)
    figure = figures.curves(runs, results.summarise(runs), ["return", "df_isolated"])
    panels = {axes.get_ylabel(): axes.lines for axes in figure.axes}
    assert [line.get_ydata()[-1] for line in panels["isolated DF"]] == [0.25, 0.25]
    assert len({(line.get_marker(), str(line._unscaled_dash_pattern)) for line in panels["return"]}) == 8


def test_a_copy_of_rap_is_one_method_on_every_task(tmp_path):
    for task in ("cartpole-swingup", "walker-walk"):  # their reward ranges differ
        fake_run(tmp_path, 400, f"sac --env-id {task}", total=10_000)
        last = fake_run(tmp_path, 500, f"rap --env-id {task}", total=10_000, method="mine")
    text, summary = write(tmp_path)
    assert summary.agent.nunique() == 2 and "| walker-walk | 450.0 | 500.0 | 400.0 |" in text
    shutil.rmtree(last)
    assert "In no setting did all of sac, mine" in write(tmp_path)[0]


def test_a_run_that_two_versions_of_a_script_made_is_marked(tmp_path):
    path = fake_run(tmp_path, 1, total=10_000) / "config.json"
    for later, marked in ("a", False), ("b", True):
        legs = {"script_sha256": "a", "resumed": [{"script_sha256": later}]}
        path.write_text(json.dumps(json.loads(path.read_text()) | legs))
        assert ("| 1† |" in write(tmp_path)[0]) == marked


@pytest.mark.slow
def test_the_papers_own_views(tmp_path):
    report._main(out=tmp_path, paper=True)
    assert len(list(tmp_path.glob("*.pdf"))) == 5


def test_a_real_run_is_read(tmp_path):
    train("rdbc", tmp_path / "run", "--isolated")
    _, summary = write(tmp_path)
    assert summary.agent[0] == "rdbc --batch-size 8 --hidden-dim 16 --isolated --learning-starts 40"
    assert summary.df_isolated[0] == pytest.approx(pd.read_csv(tmp_path / "run/eval.csv").df_isolated.iloc[-1])


def test_labels_leave_out_what_every_run_shares_and_df_ends_at_1(tmp_path):
    for method, seed in [("sac", 1), ("sac", 2), ("simsr", 1)]:
        fake_run(tmp_path, 490 * seed, f"{method} --batch-size 64 --seed {seed}", total=10_000)
    text, summary = write(tmp_path)
    assert text.count("--batch-size 64") == 1 and "| cartpole-swingup | sac | 2 |" in text
    assert "-{}-batch-size" in next((tmp_path / "report").glob("results*.tex")).read_text()
    assert list(summary.agent) == ["sac --batch-size 64", "simsr --batch-size 64"]
    runs = results.read_runs(tmp_path)
    assert figures.curves(runs, results.summarise(runs), ["df"]).axes[0].get_ylim() == (-1, 1)


def test_only_keeps_the_named_methods(tmp_path):
    for case in ("sac", "simsr", "simsr --basic"):
        fake_run(tmp_path, 1, case, total=10_000)
    report._main(tmp_path, only=("simsr",))
    assert list(pd.read_csv(tmp_path / "report/summary.csv").agent) == ["simsr"]
    with pytest.raises(SystemExit, match="simsr --basic"):
        report._main(tmp_path, only=("simsrr",))


def statuses(root):
    runs = results.read_runs(root)
    return dict(zip(runs.folder, runs.status, strict=True))


def test_runs_behind_links_count_once_and_hidden_ones_not_at_all(tmp_path):
    root, scratch = tmp_path / ".runs", tmp_path / "scratch"
    root.mkdir(), scratch.mkdir()
    shutil.copytree(fake_run(root, 1, total=10_000), root / ".trash/old")
    fake_run(scratch, 2, "sac --seed 2", total=10_000)
    for link, target in {root / "a": scratch, root / "b": scratch, scratch / "loop": root}.items():
        link.symlink_to(target)
    assert statuses(root) == {"0": "finished", "a/0": "finished"}
    shutil.rmtree(scratch)
    assert statuses(root)["a"].startswith("unreachable")


def test_two_different_runs_with_one_seed_are_both_named(tmp_path):
    fake_run(tmp_path, 1, total=10_000), fake_run(tmp_path, 2, total=10_000)
    assert statuses(tmp_path)["1"].startswith("duplicate: 0 is counted, and 1 is a different run")


def test_only_the_reports_own_files_are_removed_and_names_keep_their_meaning(tmp_path):
    fake_run(tmp_path, 1, "sac --noise-std 4", total=10_000)
    out, theirs = tmp_path / "report", {"figure-2 copy.png", "figure-9.png", "notes.tex"}
    out.mkdir()
    (out / ".written").write_text("figure-7.png")  # as an earlier report left it
    for name in {*theirs, "figure-7.png"}:
        (out / name).touch()
    write(tmp_path)
    pdf = (out / "curves-gaussian-std4-m32-state-10000-steps.pdf").read_bytes()
    assert b"/FontFile2" in pdf and b"/Type3" not in pdf and not (out / "figure-7.png").exists()
    before = {path.name for path in out.iterdir()}
    other = fake_run(tmp_path, 2, "sac --noise-std 0.2", total=10_000)
    write(tmp_path)
    assert (out / "curves-gaussian-std4-m32-state-10000-steps.pdf").read_bytes() == pdf
    shutil.rmtree(other)
    write(tmp_path)
    assert {path.name for path in out.iterdir()} == before >= theirs


def test_a_folder_whose_name_is_not_utf8(tmp_path):
    root = tmp_path / os.fsdecode(b"r\xe9sultats")
    root.mkdir()
    fake_run(root, 1, upto=0).rename(root / os.fsdecode(b"caf\xe9"))
    assert "caf\\\\xe9" in write(root)[0]


def test_loaded_runs_are_pooled_by_their_training(tmp_path):
    evaluated = tmp_path / "evaluated"
    for seed, std in [(1, 4), (2, 4), (1, 2)]:
        source = train("sac", tmp_path / f"{seed}-{std}", f"--total-timesteps 40 --seed {seed} --noise-std {std}")
        flags = ["--load", source, "--run-dir", evaluated / source.name]
        script("sac").main(parse("sac", "--total-timesteps 0 --noise-std 8 --seed 0", *flags))
        shutil.rmtree(source)
    cells = results.summarise(results.read_runs(evaluated))
    assert [agent.partition("[")[2] for agent in cells.agent] == [
        f"trained on gaussian σ={std} m=32, 40 steps]" for std in (2, 4)
    ]
    assert list(cells.seeds) == [1, 2] and set(cells.setting) == {"gaussian σ=8 m=32"}


def test_another_seed_keeps_a_loaded_matrix_and_a_run_that_lost_it_is_not_pooled(tmp_path):
    sources = [train("sac", tmp_path / n, "--total-timesteps 0 --noise projection --seed", n) for n in "12"]
    for seed, source in zip((2, 3), sources, strict=True):
        args = replace(parse("sac", "--load", source), seed=seed, run_dir=str(tmp_path / f"loaded/{seed}"))
        config = json.loads((script("sac").main(args) / "config.json").read_text())
        assert config["args"]["noise_seed"] == seed - 1
    del config["args"]["noise_seed"]  # as an earlier release wrote it
    edit_config(tmp_path / "loaded/3", **config)
    assert ["another matrix" in agent for agent in results.read_runs(tmp_path / "loaded").agent] == [False, True]


def edit_config(folder, **more):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | more))


def test_runs_of_an_edited_script_are_named(tmp_path):
    train("sac", tmp_path / "run", "--total-timesteps 0")
    assert "another version" not in write(tmp_path)[0]
    edit_config(tmp_path / "run", script_sha256="before an edit")
    assert re.search("sac came from another version of the script.*--redo", write(tmp_path)[0])


def test_copies_of_one_folder_of_clips_are_one_setting(tmp_path):
    for seed, clips in enumerate("aab"):
        flags = f"sac --obs pixels --noise video --seed {seed} --background-dir /node{seed % 2}"
        edit_config(fake_run(tmp_path, 1, flags, total=10_000), clips=[clips])
    assert list(results.summarise(results.read_runs(tmp_path)).seeds) == [2, 1]


def test_correlation_is_a_setting_and_a_filter_shows_its_steps(tmp_path):
    fake_run(tmp_path, 1, "sac --noise-correlation 0.9 --obs-filter cca", total=10_000)
    run = results.read_runs(tmp_path).iloc[0]
    assert run.setting == "gaussian σ=1 m=32 --noise-correlation 0.9"
    assert run.agent == "sac --obs-filter cca (+20,000 steps)"


def test_a_scenes_setting_is_short_and_a_loaded_runs_label_has_no_path_and_no_idle_flag(tmp_path):
    def loaded(trained, tested):
        source = json.loads((fake_run(tmp_path, 1, f"sac --obs pixels {trained}", 10_000) / "config.json").read_text())
        edit_config(fake_run(tmp_path, 1, f"sac --obs pixels {tested}", 10_000, load="/gone"), loaded=source)

    loaded("--noise none", "--noise dcs --noise-scale 0.3 --noise-dynamic --background-dir /data/davis/val")
    loaded("--noise camera --noise-scale 0.2", "--noise video --background-dir /data/kinetics/val")
    runs = results.read_runs(tmp_path).iloc[1::2]
    assert list(runs.agent) == [f"sac [trained on {noise}, 10,000 steps]" for noise in ("none", "camera 0.2")]
    assert list(runs.setting) == ["dcs 0.3 dynamic --background-dir davis/val", "video --background-dir kinetics/val"]


def test_an_old_last_evaluation_does_not_move_the_return_over_the_run(tmp_path):
    folder = fake_run(tmp_path, 90, total=30_000)
    with (folder / "eval.csv").open("a") as file:
        file.write("12500,1000,0.5\n")
    assert results.read_runs(tmp_path).return_over_run[0] == (0 + 30 + 60 + 90) / 4
