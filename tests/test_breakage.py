"""Kills, full disks, garbled files, absurd sizes, data on disk, and several threads at once."""

import copy
import json
import multiprocessing
import random
import struct
import time
import weakref
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import openpyxl
import pytest
import torch
from birds import QUICK, birds, with_holes
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import EVERY, small_model

import sumwise as sw
from sumwise.cli import main
from sumwise.data import room
from sumwise.storage import tensors
from sumwise.study.settings import FILES, read_study
from sumwise.training import checkpoint

resource = pytest.importorskip("resource")
MODELS = Path(__file__).parent / "models"
TABLE_MODEL = MODELS / "table-1.safetensors"
STUDY = """
seeds = 2
models = [{ name = "Plain" }, { name = "Half", objective = "bisection:2" }]
circuit = { units = 4, epochs = 6 }
data = { train_rows = 200 }
metrics = { rows = 20 }
"""


def always_saving(command, folder):
    import os

    os.chdir(folder)
    checkpoint.LEAST_INTERVAL = checkpoint.WORK_PER_SAVE = 0
    main(command.split())


@pytest.mark.parametrize(
    "command",
    [
        "fit digits -o {}/m.safetensors --units 4 --epochs 4 --prune 0 --resume --device cpu",
        "study digits -o {} --file study.toml --device cpu",
    ],
)
def test_a_run_that_is_killed_at_random_ends_as_an_unbroken_one(run, tmp_path, command):
    Path("study.toml").write_text(STUDY)
    run(command.format("whole"))
    context, rng = multiprocessing.get_context("forkserver"), random.Random(0)
    context.set_forkserver_preload([__name__, "sklearn.datasets"])

    def saved():
        return {path: path.stat().st_mtime_ns for path in Path("cut").rglob("[!.]*.safetensors")}

    for _ in range(3):
        child = context.Process(target=always_saving, args=(command.format("cut"), tmp_path))
        before = saved()
        child.start()
        while child.is_alive() and saved() == before:
            time.sleep(0.005)
        time.sleep(rng.uniform(0, 0.1))
        child.kill()
        child.join()
        assert all(sw.load(path).root.isfinite().all() for path in saved())
    assert list(Path("cut").rglob("*.checkpoint"))
    run(command.format("cut"))
    for path in saved():
        wanted = sw.load(Path("whole", *path.parts[1:])).state_dict()
        torch.testing.assert_close(sw.load(path).state_dict(), wanted)


@pytest.mark.parametrize(
    "command",
    [
        "fit digits -o out.safetensors --epochs 1 --units 4 --prune 0",
        "sample images -n 500 -o out.npy",
        "sample images -n 500 -o out.png",
        *(
            f"sample table -n 2000 -o out.{suffix}"
            for suffix in ("csv", "csv.gz", "parquet", "xlsx")
        ),
        "impute in.csv --model table -o out.csv",
    ],
)
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_full_disk_leaves_the_last_good_file(run, command):
    sw.Circuit(sw.structures.quad_tree((8, 8)), sw.leaves.Categorical(17), 2).save("images")
    Path("table").write_bytes(TABLE_MODEL.read_bytes())
    with_holes(birds()).to_csv("in.csv", index=False)
    run(command)
    before, limits = {p: p.read_bytes() for p in Path().iterdir()}, resource.getrlimit(1)
    resource.setrlimit(resource.RLIMIT_FSIZE, (3000, limits[1]))
    try:
        message = run(command + " --seed 1", fails=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert message.splitlines()[-1].startswith("Error: ")
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


JUNK = st.sampled_from(
    [None, True, -1, 0, 3, 2**31, 10**30, 0.5, 1e300, "", "x", [], [0], [[]], {}]
)


def garbled(description, data):
    """A copy with one part, at any depth, replaced or taken out."""
    holder, key = (result := [copy.deepcopy(description)]), 0
    while isinstance(holder[key], dict | list) and holder[key] and data.draw(st.integers(0, 7)) < 7:
        holder = holder[key]
        key = data.draw(
            st.sampled_from(list(holder if isinstance(holder, dict) else range(len(holder))))
        )
    if holder is not result and data.draw(st.integers(0, 4)) == 4:
        del holder[key]
    else:
        holder[key] = data.draw(JUNK)
    return result[0]


@pytest.mark.parametrize(
    ("name", "kind"),
    [("format-2-cp", "model"), ("head-leaves-2", "model"), ("table-1", "table model")],
)
@settings(max_examples=150)
@given(data=st.data())
def test_a_garbled_description_is_refused_or_harmless(tmp_path_factory, name, kind, data):
    version, path = int(name[-1] if name[-1].isdigit() else 2), tmp_path_factory.mktemp("m") / "m"
    state, description = tensors.read(MODELS / f"{name}.safetensors", kind, version)
    tensors.write(path, kind, version, state, garbled(description, data))
    try:
        model = sw.load(path)
    except ValueError as error:
        assert str(path) in str(error)  # noqa: PT017
    else:
        assert len(model.sample(2)) == 2


@given(
    st.integers(0, 15),
    st.lists(st.sampled_from([0, 1, 2, 3, 2**31, 2**32 - 1]), max_size=4),
    st.binary(max_size=24),
)
def test_any_idx_file_is_read_or_refused(tmp_path_factory, code, sizes, body):
    path = tmp_path_factory.mktemp("idx") / "data"
    path.write_bytes(struct.pack(f">2xBB{len(sizes)}I", code, len(sizes), *sizes) + body)
    try:
        values = sw.data.load(path).values
    except ValueError as error:
        assert str(path) in str(error)  # noqa: PT017
    else:
        assert (values.shape, values.nbytes) == (tuple(sizes), len(body))


def as_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {as_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(as_toml, value)) + "]"
    return "nan" if value is None else json.dumps(value)


@pytest.mark.parametrize("name", ["thesis", "structures", "colour"])
@given(data=st.data())
def test_any_study_file_is_read_or_refused(tmp_path_factory, name, data):
    import tomllib

    parts = garbled({"all": tomllib.loads((FILES / f"{name}.toml").read_text())}, data)
    parts = parts.get("all") if isinstance(parts, dict) else None
    path = tmp_path_factory.mktemp("study") / "own.toml"
    items = parts.items() if isinstance(parts, dict) else [("models", parts)]
    path.write_text("\n".join(f"{key} = {as_toml(value)}" for key, value in items))
    try:
        assert read_study(path).models
    except ValueError as error:
        assert str(path) in str(error)  # noqa: PT017


def test_absurd_sizes_are_refused(run):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    header = struct.pack(">IIBBBBB", 10**6, 10**6, 8, 2, 0, 0, 0)
    Path("huge.png").write_bytes(
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", b"")
    )
    with Path("huge.npy").open("wb") as file:
        facts = {"descr": "|u1", "fortran_order": False, "shape": (10**12, 28, 28)}
        np.lib.format.write_array_header_1_0(file, facts)
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = 1
    book.save("huge.xlsx")
    for command, message in {
        "fit huge.png -o m": "exceeds limit",
        "fit huge.npy -o m": "damaged",
        "impute huge.xlsx -o out.csv": "stray cell",
        "fit digits -o m --units 1000000": "GB of memory",
        "fit digits -o m --structure random-trees --repeats 1000000000": "at most",
        f"sample {TABLE_MODEL} -n {10**12} -o out.csv": "GB of memory",
    }.items():
        assert message in run(command, fails=True)


@pytest.mark.parametrize("source", ["x.npy", "real.npy", "x.idx", "folder"])
def test_rows_that_stay_on_disk_give_the_same_model(run, monkeypatch, source):
    x = sw.data.to_pixels(sw.data.load("digits").values[:60], 17)
    np.save("x.npy", x)
    np.save("real.npy", (x / 7).astype(">f4"))
    Path("x.idx").write_bytes(struct.pack(">2xBB3I", 8, 3, *x.shape) + x.tobytes())
    for row, image in enumerate(x):
        sw.data.write_image(f"folder/{row}.png", image)
    fit, scores = f"fit {source} -o m --epochs 2 --units 4 --prune 0", []
    for share in (0.5, 0):
        monkeypatch.setattr(room, "MOST_OF_MEMORY", share)
        assert isinstance(sw.data.load(source, streams=True).values, np.memmap) == (not share)
        run(fit + " --valid none")
        run(f"anomalies {source} --model m -o surprises.csv")
        run(f"inpaint m {source} --mask left -o filled")
        written = [file.read_bytes() for file in sorted(Path("filled").iterdir())]
        written.append(Path("surprises.csv").read_bytes())
        scores.append((json.loads(run(f"score m {source} --json"))["nll"], written))
    assert scores[0] == scores[1]
    run(f"anomalies {source} --minutes 0.002 -o surprises.csv")
    run(fit)
    assert len(sw.load("m").metadata["run"]["history"]["valid"]) == 2


def test_a_mapped_file_and_its_mask_are_not_copied(tmp_path):
    from sumwise.circuit.inputs import checked

    np.save(tmp_path / "x.npy", np.ones((50, 4, 4), "f4"))
    x = np.load(tmp_path / "x.npy", mmap_mode="r")
    model = sw.Circuit(sw.structures.quad_tree((4, 4)), sw.leaves.Gaussian(), 2)
    values, mask = checked(model.engine, x, np.ones((50, 1, 1), bool))
    assert values.data_ptr() == x.ctypes.data
    assert mask.untyped_storage().nbytes() == 50


def test_threads_that_share_a_model_get_the_serial_answers():
    circuit, table = small_model("quad-graph", "cp", EVERY), sw.tables.fit(birds(), **QUICK)
    wide = sw.Circuit(sw.structures.quad_graph((8, 8)), sw.leaves.Categorical(17), 16)
    x, digits, holes = circuit.sample(40), wide.sample(200), with_holes(birds())
    top, known = (torch.arange(8) < 4)[:, None], torch.rand(x.shape) < 0.5
    questions = [
        lambda: circuit.log_prob(x).detach(),
        lambda: circuit.given(x, known).mean,
        lambda: wide.given(digits, top).log_prob(digits).detach(),
        lambda: wide.given(digits, top).variance,
        lambda: wide.given(digits, top).find_mode(starts=2, rounds=1),
        lambda: torch.autograd.grad(wide.log_prob(digits).sum(), wide.sums)[0],
        lambda: table.log_prob(holes),
        lambda: table.anomalies(holes)["surprise"].to_numpy(),
        lambda: table.sample(50, "wing > 30", seed=1)["mass"].to_numpy(),
    ]
    serial = [question() for question in questions]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda question: question(), questions * 3))
    for found, wanted in zip(together, serial * 3, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-6)


def test_a_walk_owns_the_tables_that_another_thread_may_replace():
    from sumwise.kernels.cpu.walk import _TABLES

    model = sw.Circuit(sw.structures.chain(3), sw.leaves.Bernoulli(), 2)
    engine, x = model.engine, model.sample(2)
    walk = engine.upward(x, x[None] >= 0, keep=True)
    order = weakref.ref(_TABLES.pop(engine.plan)["order"])
    assert order() is walk.job.order


def test_a_released_table_model_opens_with_its_answers():
    model, answers = sw.load(TABLE_MODEL), json.loads((MODELS / "table-1.json").read_text())
    rows = answers["rows"]
    np.testing.assert_allclose(model.log_prob(rows), answers["log_prob"], rtol=1e-5)
    np.testing.assert_allclose(model.anomalies(rows)["surprise"], answers["surprise"], rtol=1e-3)
    np.testing.assert_allclose(model.impute(rows)["wing"], answers["wing"], atol=0.11)
    assert model.query("wing", "species = finch").mean == pytest.approx(answers["mean"])
