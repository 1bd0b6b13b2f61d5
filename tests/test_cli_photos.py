"""The commands, on pictures as people have them."""

import csv
import itertools
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps
from PIL.PngImagePlugin import putchunk

import sumwise as sw
from sumwise.cli import main

PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def scene(height, width, seed=0):
    ramp = np.add.outer(np.arange(height), np.arange(width))[..., None] * [1.0, 0.5, 0.2] + 40
    return (ramp + np.random.default_rng(seed).normal(0, 2, ramp.shape)).astype(np.uint8)


def turned(orientation):
    exif = Image.Exif()
    exif[274] = orientation
    return exif


def table(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    folder = root / "in"
    (folder / "trip").mkdir(parents=True)
    deep = scene(33, 40).astype(np.uint16) * 256 + np.arange(40, dtype=np.uint16)[:, None]
    Image.fromarray(scene(40, 70)).save(folder / "plain.png", icc_profile=PROFILE)
    Image.fromarray(scene(30, 50)).save(folder / "trip/turned.JPG", exif=turned(6))
    Image.fromarray(scene(35, 35)).quantize(32).save(folder / "palette.gif")
    Image.fromarray(np.dstack([scene(20, 44), np.full((20, 44), 200, np.uint8)])).save(
        folder / "alpha.png"
    )
    Image.fromarray(deep[..., 0]).save(folder / "deep-grey.png")
    Image.fromarray(scene(5, 6)).save(folder / "icon.png")
    (folder / "deep.png").write_bytes(imagecodecs.png_encode(deep))
    (folder / "scan.tif").write_bytes(imagecodecs.tiff_encode(deep, photometric="rgb"))
    for stray in ("notes.txt", "Thumbs.db", ".DS_Store", "._plain.png"):
        (folder / stray).write_text("not a picture")
    with pytest.raises(SystemExit, match="0"):
        main(["fit", str(folder), "-o", str(root / "model"), "--epochs", "2", "--units", "16"])
    return root, deep


@pytest.fixture
def deep(made, tmp_path):
    shutil.copytree(made[0], tmp_path, dirs_exist_ok=True)
    return made[1]


@pytest.mark.parametrize("method", ["mean", "mode", "sample"])
def test_known_pixels_are_kept_bit_for_bit(run, deep, method):
    run(f"inpaint model in --mask centre -o out --method {method} --overview all.png")
    inputs, outputs = sw.data.image_files("in"), sw.data.image_files("out")
    assert list(outputs) == [str(Path(name).with_suffix(".png")) for name in inputs]
    for before, after in zip(inputs.values(), outputs.values(), strict=True):
        seen = np.asarray(ImageOps.exif_transpose(Image.open(before)).convert("RGBA"))
        known = ~sw.data.read_mask("centre", seen.shape[:2])
        assert np.array_equal(np.asarray(Image.open(after).convert("RGBA"))[known], seen[known])
        old, new = (sw.data.read_picture(path).pixels.astype(int) for path in (before, after))
        assert np.abs(new - old)[~known].mean() < 12
    known = ~sw.data.read_mask("centre", (33, 40))
    for name, values in [("deep", deep), ("scan", deep), ("deep-grey", deep[..., 0])]:
        assert np.array_equal(imagecodecs.imread(f"out/{name}.png")[known], values[known])
    assert Image.open("out/plain.png").info["icc_profile"] == PROFILE
    assert (np.asarray(Image.open("out/alpha.png"))[..., 3] >= 200).all()


@pytest.mark.parametrize("orientation", range(1, 9))
def test_deep_colour_is_turned_as_pillow_turns_it(tmp_path, made, orientation):
    encoded, path = imagecodecs.png_encode(made[1]), tmp_path / "deep.png"
    with path.open("wb") as file:
        file.write(encoded[:33])
        putchunk(file, b"eXIf", turned(orientation).tobytes()[6:])
        file.write(encoded[33:])
    upright = ImageOps.exif_transpose(Image.open(path))
    assert np.array_equal(sw.data.read_picture(path).colour >> 8, upright)


def test_a_planar_tiff(tmp_path, made):
    planes = np.ascontiguousarray(np.moveaxis(made[1], 2, 0))
    path = tmp_path / "planes.tif"
    path.write_bytes(imagecodecs.tiff_encode(planes, photometric="rgb", planarconfig="separate"))
    assert np.array_equal(sw.data.read_picture(path).colour, made[1])


def test_samples_and_uncertainty(run, deep):
    run("inpaint model in/plain.png --mask centre -o out --samples 2 --uncertainty")
    assert list(sw.data.image_files("out")) == [
        "plain-1.png",
        "plain-2.png",
        "uncertainty/plain.png",
    ]
    missing = sw.data.read_mask("centre", (40, 70))
    first, second = (np.asarray(Image.open(f"out/plain-{n}.png")) for n in (1, 2))
    assert (first != second).any(2)[missing].mean() > 0.5
    assert np.array_equal(np.asarray(Image.open("out/uncertainty/plain.png")) > 0, missing)


def test_erased_pixels_are_filled_and_made_opaque(run, deep):
    erased = np.dstack([scene(30, 30), np.full((30, 30), 255, np.uint8)])
    erased[10:15, 10:15] = 0
    Image.fromarray(erased).save("erased.png")
    run("inpaint model erased.png --mask transparent -o out")
    filled = np.asarray(Image.open("out/erased.png")).astype(int)
    assert (filled[..., 3] == 255).all()
    assert np.abs(filled[..., :3] - scene(30, 30)).max() < 15


def test_a_folder_of_masks_is_checked_before_anything_is_written(run, deep):
    files = sw.data.image_files("in")
    for name, path in list(files.items())[:-1]:
        size = sw.data.read_picture(path).colour.shape[:2]
        sw.data.write_image(
            Path("masks", name).with_suffix(".bmp"), 255 * np.eye(*size, dtype=np.uint8)
        )
    assert "no masks for trip/turned.JPG" in run("inpaint model in --mask masks -o out", fails=True)
    sw.data.write_image("masks/trip/turned.png", np.zeros((30, 50), np.uint8))
    assert "50 high by 30 wide" in run("inpaint model in --mask masks -o out", fails=True)
    assert not Path("out").exists()
    sw.data.write_image("masks/trip/turned.png", np.zeros((50, 30), np.uint8))
    assert "one of the inputs" in run("inpaint model in --mask masks -o masks", fails=True)
    assert "8 images" in run("inpaint model in --mask masks -o out")


def test_a_damaged_picture_trains_its_own_repair(run):
    missing = sw.data.read_mask("centre", (30, 30))
    for paint in (0, 255):
        sw.data.write_image(
            "one.png", np.where(missing[..., None], paint, scene(30, 30)).astype(np.uint8)
        )
        run(f"fit one.png --mask centre -o model{paint} --epochs 1 --units 4 --valid none")
    assert run("score model0 one.png") == run("score model255 one.png")
    assert json.loads(run("info model0 --json"))["patch"] == 16
    run("fit one.png --patch 0 -o whole --epochs 1 --units 2")
    assert sw.load("whole").event_shape == (30, 30, 3)


def test_score_and_validation_take_any_size(run, deep):
    run("fit in --valid in/deep-grey.png -o other --epochs 1 --units 4 --patch 8")
    assert sw.load("other").metadata["run"]["history"]["valid"]
    scored = json.loads(run("score model in/plain.png --json"))
    nats = -sw.photos.log_prob(sw.load("model"), scene(40, 70))
    assert scored == pytest.approx({"rows": 1, "nll": nats, "bpd": nats / 8400 / np.log(2)})
    assert scored["bpd"] < 6


@pytest.fixture
def steady_clock(monkeypatch):
    """So that a run of some minutes takes as many steps on a busy machine as on an idle one."""
    clock = SimpleNamespace(monotonic=itertools.count(step=0.01).__next__)
    monkeypatch.setattr("sumwise.training.loop.time", clock)


@pytest.mark.parametrize("model", ["--model model", "--minutes 0.02"])
def test_anomalies_ranks_photographs_and_draws_the_blemish(run, deep, steady_clock, model):
    for number in range(5):
        picture = scene(40, 66 + number, number)
        if number == 3:
            picture[20:26, 30:36] = np.random.default_rng(0).integers(256, size=(6, 6, 3))
        sw.data.write_image(f"some/={number}.png", picture)
    run(f"anomalies some -o ranks.csv --maps maps --limit 1 {model}")
    rows = table("ranks.csv")
    assert [row["name"] for row in rows] == [f"./={number}.png" for number in range(5)]
    assert max(rows, key=lambda row: float(row["surprise"])) == rows[3]
    assert rows[3]["rank"] == "1"
    (drawn,) = sw.data.load("maps").values.astype(int)
    red = drawn[..., 0] - drawn[..., 1]
    assert red[20:26, 30:36].mean() > 5 * red[:10].mean() + 50


def test_anomalies_finds_inverted_digits_without_a_model(run, steady_clock):
    x = sw.data.load("digits").values[:300].copy()
    x[[7, 200]] = 16 - x[[7, 200]]
    np.save("x.npy", x)
    run("anomalies x.npy -o ranks.csv --minutes 0.02 --maps maps --limit 2")
    assert {row["name"] for row in table("ranks.csv") if int(row["rank"]) <= 2} == {"7", "200"}
    assert list(sw.data.image_files("maps")) == ["7.png", "200.png"]
    np.save("none.npy", x[:0])
    run("anomalies none.npy -o none.csv")
    assert table("none.csv") == []


def test_whole_image_models_draw_samples_and_uncertainty(run):
    run("fit digits -o model --epochs 1 --units 4")
    run("inpaint model digits:test --mask top -o out --samples 3 --uncertainty --limit 2")
    assert len(sw.data.image_files("out")) == 8
    x, known = sw.data.load("digits:test").values[:2], ~sw.data.read_mask("top", (8, 8))
    deviation = sw.load("model").given(x, known).variance.sqrt().numpy() * 255 / 16
    assert sw.data.load("out/uncertainty").values == pytest.approx(
        (4 * deviation).clip(max=255), abs=1.01
    )
    run("anomalies digits:test -o ranks.csv --model model")
    bits = -sw.load("model").log_prob(x).detach() / 64 / np.log(2)
    assert [float(row["surprise"]) for row in table("ranks.csv")[:2]] == pytest.approx(
        bits, rel=1e-4
    )


def test_anomalies_takes_an_outlier_of_another_kind(run):
    x = np.random.default_rng(0).integers(9, size=(60, 3)).astype(float)
    x[17, 1] = 300.5
    np.save("x.npy", x)
    run("anomalies x.npy -o ranks.csv --minutes 0.01")
    assert table("ranks.csv")[17]["rank"] == "1"


def test_ctrl_c_leaves_no_ranking(run, monkeypatch):
    monkeypatch.setattr(sw.presets.Recipe, "fit", lambda *_, **__: sw.History(stopped="interrupt"))
    run("anomalies digits -o ranks.csv", fails=True)
    assert not Path("ranks.csv").exists()


def test_nan_is_a_hole_and_names_are_not_paths(run):
    x = np.full((30, 4, 4), 200.0)
    x[0, 3, 3] = np.nan
    np.save("x.npy", x)
    run("fit x.npy -o model --units 16")
    run("inpaint model x.npy --mask top -o top --limit 1")
    assert sw.data.load("top").values.min() > 190
    assert "0 images" in run("inpaint model top --mask top -o none --limit 0")
