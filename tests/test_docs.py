"""The docs' commands work, scaled down, and their links lead somewhere."""

import contextlib
import itertools
import json
import os
import re
import shlex
import shutil
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from helpers import METHODS, ROOT, TINY, checkpoint, edited_copy, evaluations, parse, run, script, train
from test_runs import curves
from test_sweep import sweep

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
REUSE = ROOT / "docs/reuse.md"
SMALL = f"{TINY} --total-timesteps 40"
SMALL_PIXELS = "--image-size 16 --action-repeat 200 --total-timesteps 10 --learning-starts 10"


def blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", page.read_text())


def python_block(page, word):
    (block,) = [block for block in blocks(page, "python") if word in block]
    return block


def scaled_down(line):
    line = line.partition("  #")[0]
    if "_continuous" in line and line.startswith("python"):
        small = f"{SMALL} {SMALL_PIXELS * ('pixels' in line)} {'--background-frames 20' * ('video' in line)}"
        small += " --env-id toy_envs:Limited-v0" * ("bodies" in line)
        return line if "--load" in line else f"{line} {small} {'--filter-steps 2000' * ('--obs-filter' in line)}"
    if line.startswith("benchmark/sweep.sh quick"):
        return f"{line} --seeds 1 --noises gaussian:4 -- {SMALL}"
    if line.startswith("benchmark/sweep.sh") and "runs/tiny" not in line:
        return re.sub(r"(sweep\.sh \S+)", r"\1 --dry-run", line) + " >/dev/null"
    if "evaluate.py runs/pixels-small" in line:  # the same page has trained tiny agents
        return line.replace("runs/pixels-small", "runs/tiny") + " --episodes 1 --out runs/again"
    if "exact_metric.py" in line or "kill_trial.py" in line:
        return f"{line} --updates 2" if "exact" in line else f"{line} --kills 1"
    if "speed.py" in line:
        return f"{line} --algos sac --rounds 1 --steps 40 {SMALL} --no-compile"
    return line


@pytest.fixture
def shell(tmp_path):
    """Runs a line in a copy of the project."""
    for name in ("algos", "common", "benchmark", "docs"):
        shutil.copytree(ROOT / name, tmp_path / name, symlinks=True)
    environment = os.environ | {"PATH": os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]}
    environment["PYTHONPATH"] = str(ROOT / "tests")

    def call(line):
        result = run(["bash", "-c", line], cwd=tmp_path, env=environment)
        assert result.returncode == 0, f"{line}\n{result.stderr}"

    return call


@pytest.mark.slow
@pytest.mark.renders
@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "bash") and p != REUSE], ids=lambda page: page.name)
def test_commands(page, shell, tmp_path, backgrounds):
    for name in ("backgrounds", "backgrounds/real"):  # the second stands in for the download
        shutil.copytree(backgrounds, tmp_path / name)
    for line in "".join(blocks(page, "bash")).replace("\\\n", "").splitlines():
        if shlex.split(line)[0] not in ("make", "source", "benchmark/real_backgrounds.sh"):  # these install or download
            shell(scaled_down(line))


@pytest.mark.slow
def test_from_a_copy_to_a_papers_table(shell, tmp_path):
    """The report is told that 2,500 steps are the paper's length. All else is as the page has it."""
    folders = tmp_path / "benchmark/_report/folders.py"
    folders.write_text(folders.read_text().replace("FULL_LENGTH = 2_050_000", "FULL_LENGTH = 2_500"))
    small = "--total-timesteps 2500 --learning-starts 10 --replay-ratio 0.01 --batch-size 8 --eval-episodes 1"
    for line in blocks(REUSE, "bash")[0].splitlines():
        shell(f"{line} --envs cartpole-swingup --seeds 0 1 -- {small}" if "sweep" in line else scaled_down(line))
    shell(f"python -c {shlex.quote(python_block(REUSE, 'load_agent'))}")
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "paper.tex").write_text(preamble + blocks(REUSE, "latex")[0] + r"\end{document}")
    shell("pdflatex -halt-on-error paper.tex")
    table = (tmp_path / "comparison-gaussian-std8-m32-state.tex").read_text()
    assert "mine" in table and table.count("(published)") == 7


def test_the_demo_on_pixels_trains_what_the_study_trains_on_clean_frames(tmp_path):
    (tmp_path / "python").symlink_to(shutil.which("echo"))
    demo = run(["make", "-C", ROOT, "--assume-old=install", "demo-pixels", f"BIN={tmp_path}", "apt=true"], check=True)
    study = sweep("pixels-small", "--algos", "sac", "--noises", "none", "--seeds", "1", "--dry-run", check=True)
    demo_flags = re.search(r"(?m)^algos/sac_continuous.py (.*)", demo.stdout)[1]
    study_flags = study.stdout.partition("sac_continuous.py ")[2]
    may_differ = "--capture-video --threads 1 --run-dir somewhere"
    assert parse("sac", f"{demo_flags} {may_differ}") == parse("sac", f"{study_flags} {may_differ}")


def test_the_primers_three_states():
    text = (ROOT / "docs/primer.md").read_text()
    states = {name: (float(r), after) for name, r, after in re.findall(r"\| ([ABC]) \| (\d) \| ([ABC]) \|", text)}
    rounds = {row[0]: list(map(float, row[1:])) for row in re.findall(r"\| ([123∞])" + r" \| ([\d.]+)" * 3, text)}
    reward = torch.tensor([reward for reward, _ in states.values()])
    successor = ["ABC".index(after) for _, after in states.values()]
    d, found = torch.zeros(3, 3), {}
    for count in range(1, 40):
        d = (reward[:, None] - reward).abs() + 0.5 * d[successor][:, successor]
        found[str(count) if count < 4 else "∞"] = pytest.approx(d[[0, 0, 1], [1, 2, 2]].tolist())
    assert rounds == found
    values = torch.linalg.solve(torch.eye(3) - 0.5 * torch.eye(3)[successor], reward)
    assert "A, B and C are {:g}, {:g} and {:g}".format(*values.abs()) in text
    assert "B at (1, 0), A at (0, 1) and C at (−1, 0)" in text
    z = torch.tensor([[0.0, 1], [1, 0], [-1, 0]])
    torch.testing.assert_close(script("simsr").distance(z[:, None], z), d)


def test_the_names_that_the_primer_links_to_are_in_their_scripts():
    links = re.findall(r"\[`(\w+)`\]\(\.\./(algos/\w+\.py)\)", (ROOT / "docs/primer.md").read_text())
    assert len(links) > 12
    for name, path in links:
        assert name in METHODS or re.search(rf"(def|class) {name}\(", (ROOT / path).read_text()), name


def test_the_stable_baselines_example():
    example, names = python_block(REUSE, "latent_pi"), {}
    exec(example.replace("20_000", "120").replace("range(10)", "range(1)"), names)
    assert names["model"]._n_updates == 20 and names["neg"] > names["pos"] > 0 and 0 < names["raw"] < 1


def test_a_method_inside_stable_baselines_trains_its_encoder_and_its_model():
    example, names = python_block(REUSE, "class SimSR"), {}
    exec(example.replace("6_000", "120"), names)
    method, model = names["method"], names["model"]
    assert method.encoder is model.critic.features_extractor
    for network in (method.encoder, method.transition):
        assert {int(method.optimizer.state[weight]["step"]) for weight in network.parameters()} == {20}


@pytest.mark.renders
def test_the_pretrained_encoder_recipe(tmp_path, monkeypatch, backgrounds, capsys):
    """A stand-in for the model sees nothing but the background, in a corner of each frame."""

    def model(frames):
        assert frames.shape[1:] == (3, 84, 84) and frames.abs().max() < 3
        return SimpleNamespace(pooler_output=frames[:, :, 0, 0])

    hub = SimpleNamespace(from_pretrained=lambda name: SimpleNamespace(eval=lambda: model))
    monkeypatch.setitem(sys.modules, "transformers", SimpleNamespace(AutoModel=hub))
    example = python_block(ROOT / "docs/generalisation.md", "dinov2")
    exec(example.replace("backgrounds/real", str(backgrounds)).replace("range(100)", "range(40)"), {})
    corner, whole_frame = map(float, capsys.readouterr().out.split())
    assert abs(corner) < 0.1 and whole_frame > 0


def test_the_denoising_example():
    example, names = blocks(ROOT / "docs/noise.md", "python")[0], {}
    exec(example, names)
    assert names["pos"] > 0 and abs(names["df"]) < 0.1  # an untrained encoder


def test_a_noise_of_ones_own(tmp_path, monkeypatch):
    (example, coins), names = blocks(ROOT / "docs/noise.md", "python"), {}
    example = example.replace("GaussianNoise(dim=32, std=4)", "Coins()")
    exec(coins + example.replace("torch.nn.Linear(35, 8)", "lambda x: x[:, :3]"), names)
    assert names["df"] == 1 and set(names["observations"][0][3:]) == {-4, 4}
    mine = edited_copy("sac", tmp_path, monkeypatch, {"make_noise(args)": "Coins()"})
    mine.Coins = names["Coins"]
    assert checkpoint(train("mine", tmp_path / "run"))["witness"]["obs"][:, 0, 5:].abs().unique().tolist() == [4]


def test_a_task_of_ones_own(shell, tmp_path):
    (tmp_path / "slider.py").write_text(python_block(REUSE, "class Slider"))
    shell(f"{blocks(REUSE, 'bash')[1].strip()} {SMALL} --action-repeat 1 --run-dir run")
    assert 0 < float(evaluations(tmp_path / "run")[-1]["return"]) < 50


def test_weights_and_biases(tmp_path, monkeypatch):
    """It syncs the event files that are opened between `init` and its end. Here a stand-in looks for them."""
    seen = []

    @contextlib.contextmanager
    def init(project, config, sync_tensorboard):
        seen.append((json.dumps(config), sync_tensorboard, len(list(tmp_path.rglob("events.*")))))
        yield
        seen.append(curves(next(tmp_path.rglob("events.*")).parent))

    monkeypatch.setitem(sys.modules, "wandb", SimpleNamespace(init=init))
    monkeypatch.chdir(tmp_path)
    small = "40, learning_starts=40, action_repeat=50, num_envs=2, batch_size=8, eval_episodes=1"
    exec(python_block(REUSE, "wandb").replace("20_000", small), {})
    assert seen[0][1:] == (True, 0) and seen[1]["eval/df"] == [0, 40]


def several_steps():
    hunks = [hunk.splitlines(keepends=True) for hunk in re.split(r"@@.*\n", blocks(REUSE, "diff")[0])[1:]]
    return dict(tuple("".join(x[1:] for x in hunk if x[0] != other) for other in "+-") for hunk in hunks)


@pytest.mark.parametrize(("stack", "spare_rows"), [(1, "self.reach + 2"), (3, "self.reach + 2"), (1, "self.stack + 2")])
def test_a_full_buffer_gives_whole_sequences_only_with_the_recipes_spare_rows(stack, spare_rows, tmp_path, monkeypatch):
    mine = edited_copy("deepmdp", tmp_path, monkeypatch, several_steps() | {"self.reach + 2": spare_rows})
    spaces = {"single_observation_space": Box(0, 99, (stack, 3)), "single_action_space": Box(0, 99, (1,))}
    replay = mine.Replay(SimpleNamespace(**spaces, num_envs=2, metadata={"episode_steps": 30}), 50, torch.device("cpu"))
    wrong = 0
    for episode, t in itertools.product(range(4), range(31)):
        obs = np.float32([[[env, episode, t]] for env in range(2)])
        if not t:
            replay.start(obs, np.ones(2, bool))
            continue
        replay.add(np.full((2, 1), t), np.zeros(2), np.zeros(2, bool), obs)
        batch = replay.sample(200, torch.Generator())
        times = (batch.next_obs[:, -1, 2:] + torch.arange(-8, 1)).clamp(min=0)
        first = torch.cat([batch.next_obs[:, -1, :2], times[:, :1]], 1)
        wrong += not (batch.first_obs[:, -1].equal(first) and (batch.actions[..., 0] * batch.taken).equal(times[:, 1:]))
    assert bool(wrong) == ("stack" in spare_rows)


def test_a_loss_over_several_steps_trains(tmp_path, monkeypatch):
    edited_copy("deepmdp", tmp_path, monkeypatch, several_steps())
    weights = [checkpoint(train(method, tmp_path / method))["agent"] for method in ("mine", "deepmdp")]
    assert not torch.equal(*(each["representation.transition.0.weight"] for each in weights))


def test_variants_sweep_a_hyperparameter(tmp_path):
    (tmp_path / "mine.sh").write_text(blocks(ROOT / "docs/benchmark.md", "shell")[0])
    assert sweep("mine.sh", "--status", cwd=tmp_path).stdout.endswith(" 12 missing\n")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings], anchor
