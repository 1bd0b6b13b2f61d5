import io
import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import sumwise as sw


@pytest.fixture
def digits(run):
    run("fit digits -o model --epochs 2 --units 8 --sharing none")
    return sw.data.load("digits:test").values


def test_fit_score_and_info(run, digits):
    scored = json.loads(run("score model digits:test --json"))
    nll = -sw.load("model").log_prob(digits).mean().item()
    assert scored == pytest.approx({"rows": 180, "nll": nll, "bpd": nll / 64 / np.log(2)})
    assert scored["bpd"] < 2.6
    assert json.loads(run("info model --json"))["parameters"] == 64 * 8 * 17 + 126 * 64 + 8


@pytest.mark.parametrize(
    "options",
    [
        "--preset thesis --units 2 --objective grid:2:0.5",
        "--preset thesis --units 2 --optimizer em --steps 4",
        "--structure chain --layer tucker --objective uniform:2x3",
        "--repeats 2 --objective bisection:4 --leaf binomial:16",
        "--leaf poisson --optimizer flow-em --valid none",
        "--leaf gaussian:0.5 --objective pseudolikelihood --valid digits:test",
    ],
)
def test_choices_are_saved_and_the_model_works(run, options):
    run(f"fit digits -o model --epochs 1 --units 3 {options}")
    assert json.loads(run("score model digits:test --json"))["bpd"] < 6
    run("inpaint model digits:test --mask centre -o out --limit 2")
    assert sw.data.load("out").values.shape == (2, 8, 8)


def test_sample_writes_each_kind_of_output(run, digits):
    for output in ("s.npy", "s.png", "folder"):
        run(f"sample model -n 5 -o {output}")
    assert np.array_equal(sw.data.load("folder").values, sw.data.to_pixels(np.load("s.npy"), 17))
    assert run("score model folder --json") == run("score model s.npy --json")
    assert Image.open("s.png").width > 8
    run("sample model -n 0 -o none.npy")
    assert json.loads(run("score model none.npy --json"))["rows"] == 0


@pytest.mark.parametrize("method", ["mean", "mode", "sample"])
@pytest.mark.parametrize("channels", [(), (3,)])
def test_inpaint_keeps_names_and_known_pixels(run, method, channels):
    pictures = np.random.default_rng(0).integers(256, size=(3, 6, 5, *channels), dtype=np.uint8)
    for name, picture in zip(("a.bmp", "a.png", "sub/b.tiff"), pictures, strict=True):
        sw.data.write_image(Path("in", name), picture)
    missing = np.eye(6, 5, dtype=bool)
    Image.fromarray(missing).save("mask.png")
    run("fit in -o model --epochs 1 --units 2")
    run(f"inpaint model in --mask mask.png -o out --method {method} --overview overview.png")
    filled = sw.data.load("out")
    assert filled.names == ("a.bmp.png", "a.png", "sub/b.png")
    assert np.array_equal(filled.values[:, ~missing], pictures[:, ~missing])
    if method == "mean":
        known = ~missing.reshape(6, 5, *[1] * len(channels))
        assert np.array_equal(filled.values, sw.load("model").given(pictures, known).mean.round())
    assert "one of the inputs" in run("inpaint model in --mask top -o in", fails=True)


def test_real_values_with_holes(run):
    x = np.random.default_rng(0).normal(300, 20, (400, 2, 2))
    x[::7, 0, 0] = np.nan
    np.save("x.npy", x)
    run("fit x.npy -o model --optimizer flow-em --units 2")
    assert json.loads(run("score model x.npy --json"))["bpd"] == pytest.approx(
        np.log2(20 * 4.133), abs=0.1
    )
    run("inpaint model x.npy --mask top -o out")
    assert np.array_equal(np.load("out/inpainted.npy")[:, 1], x[:, 1])


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("fit empty -o model", "empty"),
        ("fit digits -o model --units 100000", "GB of memory"),
        ("fit digits -o model --optimizer em --objective uniform:2", "EM maximises"),
        ("fit digits -o model --objective uniform:20", "20"),
        ("fit digits -o model --objective grid", "objective must be"),
        ("fit digits -o model --leaf bernoulli", "takes only"),
        ("fit digits -o model --valid wrong.npy", "shape"),
        ("fit digits -o model --device tpu", "not available"),
        ("fit digits -o model/inside", "not a folder"),
        ("fit wrong.npy -o wrong.npy", "one of the inputs"),
        ("fit digits -o wrong.npy", "holds data"),
        ("fit digits -o model --resume --epochs 1", "another run"),
        ("inpaint model digits --mask top -o out --overview o.txt", ".png"),
        ("score model wrong.npy", "shape"),
        ("score wrong.npy digits", "not a sumwise model"),
        ("info absent", "no model file"),
        ("sample model -o out.txt", ".npy"),
        ("inpaint model digits --mask nowhere -o out", "nowhere"),
    ],
)
def test_bad_input_gets_one_sentence_and_harms_nothing(run, digits, command, cause):
    Path("empty").mkdir()
    np.save("wrong.npy", np.zeros((3, 4, 4), np.uint8))

    def files():
        return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}

    before = files()
    (line,) = run(command, fails=True).splitlines()
    assert cause in line
    assert files() == before


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_resume_after_a_signal(run, stop):
    command = "fit digits --epochs 2 --units 2 --batch-size 8 --objective uniform:3 -o"
    eager = "import sumwise.training.checkpoint as c, sumwise.cli, signal; "
    eager += "c.LEAST_INTERVAL = c.WORK_PER_SAVE = 0; "
    script = eager + "signal.signal(signal.SIGINT, signal.default_int_handler); sumwise.cli.main()"
    with subprocess.Popen([sys.executable, "-c", script, *command.split(), "model"]) as process:
        while not Path("model").exists() and process.poll() is None:
            time.sleep(0.005)
        process.send_signal(stop)
    assert process.returncode == (130 if stop == signal.SIGINT else -stop)
    assert Path("model.checkpoint").exists()
    run("info model")
    run(f"{command} model --resume")
    run(f"{command} unbroken")
    assert all(map(torch.equal, sw.load("model").parameters(), sw.load("unbroken").parameters()))


def test_demo(run):
    assert "bits per pixel" in run("demo -o out")
    for name in ("curves", "samples", "inpaintings"):
        assert np.asarray(Image.open(f"out/{name}.png")).std() > 10


def test_commands_on_whole_images_import_nothing_heavy_that_they_do_not_use(tmp_path):
    np.save(tmp_path / "x.npy", np.random.default_rng(0).integers(0, 256, (30, 4, 4), np.uint8))
    script = """if True:
        import contextlib, sys
        from sumwise.cli import main
        for line in "fit x.npy -o m --epochs 1", "inpaint m x.npy --mask left -o out":
            with contextlib.suppress(SystemExit):
                main(line.split())
        print(*{"sympy", "torch._dynamo", "scipy.ndimage", "pandas"} & sys.modules.keys())
    """
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert printed.endswith("Wrote 30 images to out.\n\n")


def test_help_does_not_import_torch():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "sumwise", "fit", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "--resume" in result.stdout
    assert "torch" not in result.stderr


@pytest.mark.parametrize("source", ["x.npy", "pictures --leaf bernoulli"])
def test_binary_images_are_black_and_white(run, source):
    x = np.random.default_rng(0).integers(2, size=(30, 4, 4), dtype=np.uint8)
    np.save("x.npy", x)
    for number, picture in enumerate(x):
        sw.data.write_image(f"pictures/{number}.png", 255 * picture)
    run(f"fit {source} -o model --units 2")
    run("sample model -o samples")
    assert set(sw.data.load("samples").values.ravel()) == {0, 255}
    assert run("score model pictures") == run("score model x.npy")


@pytest.mark.parametrize("white", [1, 255])
def test_real_valued_images_score_alike_as_pictures(run, white):
    pixels = np.random.default_rng(0).integers(256, size=(30, 4, 4), dtype=np.uint8)
    np.save("x.npy", pixels / 255 * white)
    for number, picture in enumerate(pixels):
        sw.data.write_image(f"pictures/{number}.png", picture)
    run("fit x.npy -o model --units 2 --leaf gaussian")
    assert run("score model pictures") == run("score model x.npy")


def test_inpaint_replaces_no_picture_beside_its_input(run, digits):
    pixels = sw.data.to_pixels(digits[:2], 17)
    sw.data.write_image("album/a.bmp", pixels[0])
    command = "inpaint model album/a.bmp --mask left -o album"
    run(command)
    sw.data.write_image("album/a.png", pixels[1])
    assert "may be an original" in run(command, fails=True)
    assert np.array_equal(sw.data.read_picture("album/a.png").pixels, pixels[1])


def test_a_name_that_the_console_cannot_show_is_escaped(run, digits, monkeypatch):
    monkeypatch.setattr(sys, "stdout", console := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    run("sample model -o \u0141.png")
    console.flush()
    assert b"\\u0141.png" in console.buffer.getvalue()
