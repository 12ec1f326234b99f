"""Banks from folders as people have them."""

import re
import shutil
import sys

import av
import numpy as np
import pytest
from helpers import ROOT
from PIL import Image

from common import EnvArgs, RunError, load_bank, make_noise
from common import backgrounds as module
from common.distractions import ood_noise


def write_clip(path, levels, size=(16, 32)):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file, av.open(file, "w", format="matroska") as container:
        stream = container.add_stream("ffv1", rate=25, width=size[0], height=size[1], pix_fmt="bgr0")
        for level in levels:
            image = np.full((size[1], size[0], 3), level, np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="rgb24")))
        container.mux(stream.encode())


def bank(folder, frames=1000, size=4, gray=False, seed=0):
    return load_bank(folder, frames, size, gray, np.random.default_rng(seed))


def test_clips_are_shuffled_whole_and_frames_keep_their_natural_order(tmp_path):
    folder = tmp_path / "my clips [é] 100%d:"
    write_clip(folder / "Ünï (1).MKV", [10, 11, 12])
    write_clip(folder / "deep/er/short.mkv", [20])
    (folder / "davis").mkdir()
    for index in (1, 2, 10):
        Image.new("RGB", (5, 9), (30 + index,) * 3).save(folder / f"davis/frame{index}.PNG")
    for stray in ("Thumbs.db", "._x.mp4", ".DS_Store", "notes.txt"):
        (folder / stray).write_text("stray")
    (folder / "deep/loop").symlink_to(folder)
    orders = {tuple(bank(folder, seed=seed)[0][:, 0, 0, 0].tolist()) for seed in range(40)}
    a, b, c = (10, 11, 12), (20,), (31, 32, 40)
    assert orders == {a + b + c, a + c + b, b + a + c, b + c + a, c + a + b, c + b + a}


@pytest.mark.parametrize(
    ("mode", "colour", "name", "expected"),
    [
        ("RGB", (200, 100, 50), "a.JPG", (200, 100, 50)),
        ("CMYK", (55, 155, 205, 0), "a.jpeg", (200, 100, 50)),
        ("RGB", (200, 100, 50), "a.bmp", (200, 100, 50)),
        ("RGB", (200, 100, 50), "a.tif", (200, 100, 50)),
        ("RGB", (200, 100, 50), "a.webp", (200, 100, 50)),
        ("P", (200, 100, 50), "a.png", (200, 100, 50)),
        ("L", 20, "a.png", (20, 20, 20)),
        ("L", 20, "a.jpg", (20, 20, 20)),
        ("I;16", 200 * 257, "a.png", (200, 200, 200)),
        ("RGBA", (200, 100, 50, 255), "a.png", (200, 100, 50)),
        ("RGBA", (200, 100, 50, 0), "a.png", (0, 0, 0)),
        ("LA", (200, 128), "a.png", (100, 100, 100)),
    ],
)
def test_picture_formats(mode, colour, name, expected, tmp_path):
    Image.new(mode, (9, 17), colour).save(tmp_path / name, lossless=True)
    frames = bank(tmp_path)[0]
    assert frames.shape == (1, 3, 4, 4)
    np.testing.assert_allclose(frames[0].reshape(3, -1).T.astype(int), [expected] * 16, atol=2)


SHOWN = {  # by the EXIF standard: what a viewer shows of stored quadrants [[1, 2], [3, 4]]
    1: [[1, 2], [3, 4]],
    2: [[2, 1], [4, 3]],
    3: [[4, 3], [2, 1]],
    4: [[3, 4], [1, 2]],
    5: [[1, 3], [2, 4]],
    6: [[3, 1], [4, 2]],
    7: [[4, 2], [3, 1]],
    8: [[2, 4], [1, 3]],
}


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", SHOWN)
def test_a_photograph_is_turned_upright(orientation, suffix, tmp_path):
    exif = Image.Exif()
    exif[274] = orientation
    stored = np.kron(50 * np.uint8(SHOWN[1]), np.ones((16, 24), np.uint8))
    Image.fromarray(stored).convert("RGB").save(tmp_path / f"phone.{suffix}", exif=exif)
    np.testing.assert_allclose(bank(tmp_path, size=2)[0][0, 0] / 50, SHOWN[orientation], atol=0.1)


def test_a_tiled_heic_is_read_whole(tmp_path):
    shutil.copy(ROOT / "tests/data/tiled.heic", tmp_path)
    red, green, blue, gray = bank(tmp_path, size=2)[0][0].reshape(3, 4).T.astype(int)
    assert [np.flatnonzero(each > 128).tolist() for each in (red, green, blue)] == [[0], [1], [2]] and np.ptp(gray) < 9


def test_a_davis_root_gives_its_photographs_alone(tmp_path):
    for kind, level in {"JPEGImages": 200, "Annotations": 1}.items():
        (tmp_path / f"DAVIS/{kind}/480p/bear").mkdir(parents=True)
        Image.new("L", (8, 8), level).save(tmp_path / f"DAVIS/{kind}/480p/bear/00000.png")
    assert bank(tmp_path)[0][:, 0, 0, 0].tolist() == [200]


@pytest.mark.parametrize(
    ("lengths", "frames", "expected"),
    [([900] * 6, 1000, [100, 300, 300, 300]), ([900, 20], 700, [20, 680]), ([900, 900], 1000, [400, 600])],
)
def test_a_clip_gives_300_frames_while_others_are_unused(lengths, frames, expected, tmp_path):
    for index, length in enumerate(lengths):
        write_clip(tmp_path / f"{index}.mkv", [(index, *divmod(t, 256)) for t in range(length)], size=(4, 4))
    clip, high, low = bank(tmp_path, frames)[0][:, :, 0, 0].T.astype(int)
    stretches = np.split(256 * high + low, np.flatnonzero(np.diff(clip)) + 1)
    assert sorted(map(len, stretches)) == expected and all((each == range(len(each))).all() for each in stretches)


def test_a_folder_of_pictures_is_limited_like_a_clip(tmp_path):
    for index in range(700):
        (tmp_path / f"class{index % 2}").mkdir(exist_ok=True)
        Image.new("L", (4, 4), index % 2).save(tmp_path / f"class{index % 2}/{index}.png")
    assert sorted(np.bincount(bank(tmp_path, frames=350)[0][:, 0, 0, 0])) == [50, 300]


def test_what_cannot_be_read_rightly_is_skipped_with_its_reason(tmp_path, capsys, monkeypatch):
    write_clip(tmp_path / "good.mkv", [1, 2])
    shutil.copy(ROOT / "tests/data/cut.jpg", tmp_path)
    monkeypatch.setattr(module, "_MOST_PIXELS", 1_000_000)
    Image.new("1", (1001, 1000)).save(tmp_path / "huge.png")
    with av.open(tmp_path / "rare.mp4", "w") as container:
        stream = container.add_stream("libx264", width=16, height=16, options={"x264-params": "colormatrix=YCgCo"})
        container.mux([*stream.encode(av.VideoFrame(16, 16, "yuv420p")), *stream.encode()])
    assert bank(tmp_path)[1] == ("good.mkv",)
    said = capsys.readouterr().err
    for reason in (r"cut\.jpg: .*truncated", r"huge\.png: it has over", r"rare\.mp4: .*colour space"):
        assert re.search(reason, said)


def test_resizing_is_bilinear_without_antialiasing_and_gray_is_luma(tmp_path):
    image = np.random.default_rng(0).integers(256, size=(8, 6, 3), dtype=np.uint8)
    Image.fromarray(image).save(tmp_path / "a.png")
    expected = image.reshape(2, 4, 2, 3, 3)[:, 1:3, :, 1].mean(axis=1)  # centres fall between rows, and on a column
    np.testing.assert_allclose(bank(tmp_path, size=2)[0][0].transpose(1, 2, 0), expected, atol=0.5)
    np.testing.assert_allclose(
        bank(tmp_path, size=2, gray=True)[0][0], [expected @ [0.299, 0.587, 0.114]] * 3, atol=0.51
    )


def test_damaged_clips_are_named_and_skipped(tmp_path, capsys, backgrounds):
    write_clip(tmp_path / "good.mkv", [1, 2])
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "text.jpg").write_text("<html>Not found</html>")
    (tmp_path / "cut.mp4").write_bytes((backgrounds / "train/generated-0.mp4").read_bytes()[:5000])
    (tmp_path / "gone.avi").symlink_to("nowhere")
    frames, files = bank(tmp_path)
    assert (len(frames), files) == (2, ("good.mkv",))
    warnings = capsys.readouterr().err
    for word in ("empty.mp4", "text.jpg", "cut.mp4", "gone.avi", "only 2 frames"):
        assert word in warnings


def test_only_the_clips_that_the_bank_needs_are_opened(tmp_path, monkeypatch):
    write_clip(tmp_path / "0.mkv", range(10))
    for index in range(1, 300):
        shutil.copy(tmp_path / "0.mkv", tmp_path / f"{index}.mkv")
    opened, real = [], av.open
    monkeypatch.setattr(av, "open", lambda file, *a, **k: opened.append(file) or real(file, *a, **k))
    frames, files = bank(tmp_path, frames=25)
    assert (len(frames), len(files), len(opened)) == (25, 3, 3)


def test_a_long_clip_is_decoded_once(tmp_path, monkeypatch):
    write_clip(tmp_path / "long.mkv", [7] * 1000, size=(4, 4))
    shrunk, real = [], module.shrink
    monkeypatch.setattr(module, "shrink", lambda *args: shrunk.append(1) or real(*args))
    assert len(bank(tmp_path, frames=950)[0]) == len(shrunk) == 950


def test_a_missing_decoder_is_named_and_no_clip_is_skipped_for_it(tmp_path, monkeypatch):
    write_clip(tmp_path / "a.mkv", [1, 2])
    Image.new("L", (4, 4)).save(tmp_path / "b.png")
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(RunError, match="pip install av"):
        bank(tmp_path)


@pytest.mark.parametrize("how", ["same", "nested", "link", "copy"])
def test_an_evaluation_folder_that_shares_a_file_is_refused(how, tmp_path):
    def held_out(name):
        return ood_noise(
            EnvArgs(noise="video", background_dir=tmp_path / "train", eval_background_dir=tmp_path / name), 1
        )

    write_clip(clip := tmp_path / "train/sub/a.mkv", [1, 1])
    write_clip(tmp_path / "eval/b.mkv", [2, 2])
    assert (held_out("eval")[1].bank == 2).all()
    (tmp_path / "eval/c.mkv").symlink_to(clip) if how == "link" else shutil.copy(clip, tmp_path / "eval/c.mkv")
    with pytest.raises(RunError, match=r"--eval-background-dir is not held out.*a\.mkv"):
        held_out({"same": "train", "nested": "train/sub"}.get(how, "eval"))


def test_a_bank_of_one_frame_is_refused(tmp_path):
    write_clip(tmp_path / "a.mkv", [1])
    with pytest.raises(RunError, match="one frame"):
        make_noise(EnvArgs(noise="image", background_dir=tmp_path))


@pytest.mark.parametrize("name", [None, "missing", "."])
def test_a_missing_or_empty_folder_says_where_clips_come_from(name, tmp_path):
    with pytest.raises(RunError, match=r"--background-dir.*Kinetics-400.*sample_backgrounds"):
        make_noise(EnvArgs(noise="image", background_dir=name and tmp_path / name))
