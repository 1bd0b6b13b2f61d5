from pathlib import Path

import pytest
import safetensors.torch
import torch
from reference import EVERY, STRUCTURES, assert_close, log_prob, small_model

import sumwise as sw
from sumwise.circuit.model import FORMAT_VERSION
from sumwise.storage import tensors


@pytest.fixture
def path(tmp_path):
    small_model("quad-graph", leaves=EVERY).save(tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("structure", STRUCTURES)
def test_a_save_and_a_load_change_no_answer(structure, dtype, path):
    model = small_model(structure, "cp", EVERY).to(dtype)
    x = model.sample(20)
    sw.fit(model, x, epochs=1, optimizer="em")
    model.metadata["note"] = "kept"
    model.save(path)
    loaded = sw.load(path)
    path.write_bytes(b"")
    assert torch.equal(loaded.log_prob(x), model.log_prob(x))
    assert (loaded.structure, loaded.leaves, loaded.metadata) == (
        model.structure,
        model.leaves,
        model.metadata,
    )
    assert all(parameter.requires_grad for parameter in loaded.parameters())


@pytest.mark.parametrize("layer", ["tucker", "cp"])
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_files_of_every_format_still_open(version, layer):
    model = sw.load(Path(__file__).parent / "models" / f"format-{version}-{layer}.safetensors")
    x = torch.tensor(model.metadata["rows"])
    assert_close(model.log_prob(x), model.metadata["log_prob"])
    assert_close(log_prob(model, x), model.metadata["log_prob"])


def test_every_kind_of_damage_is_noticed(path):
    whole = path.read_bytes()
    cuts = [whole[:length] for length in (0, 5, 100, len(whole) - 1)]
    flips = [
        whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(0, len(whole), 29)
    ]
    for damaged in (*cuts, *flips, b"\x80\x04 a pickle"):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"damaged|not a sumwise model|format version"):
            sw.load(path)


@pytest.mark.parametrize(
    "claim",
    [{"units": 10**5}, {"units": 10**12}, {"layer": "other"}, {"families": []}, {"structure": {}}],
)
def test_a_false_description_allocates_nothing(path, claim):
    state, description = tensors.read(path, "model", FORMAT_VERSION)
    tensors.write(path, "model", FORMAT_VERSION, state, description | claim)
    with pytest.raises(ValueError, match=path.name):
        sw.load(path)


def test_a_later_format_asks_for_an_upgrade(path):
    tensors.write(path, "model", FORMAT_VERSION + 1, {}, {})
    with pytest.raises(ValueError, match="upgrade sumwise"):
        sw.load(path)


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    def fill_disk(_, temporary, metadata):
        temporary.write_bytes(b"half")
        raise safetensors.SafetensorError("No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(safetensors.torch, "save_file", fill_disk)
    with pytest.raises(OSError, match="No space"):
        small_model("chain").save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_a_disk_without_modes_takes_a_save(path, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError

    model = small_model("chain")
    monkeypatch.setattr(Path, "chmod", refuse)
    model.save(path)
    assert torch.equal(sw.load(path).sums, model.sums)


def test_a_locked_file_is_refused_before_training(path, monkeypatch):
    def locked(file, *arguments, plain=Path.open, **options):
        if file == path:
            raise PermissionError
        return plain(file, *arguments, **options)

    model, before = small_model("chain"), path.read_bytes()
    monkeypatch.setattr(Path, "open", locked)
    with pytest.raises(ValueError, match="open in another program"):
        sw.fit(model, model.sample(4), save_to=path)
    monkeypatch.undo()
    assert path.read_bytes() == before
    assert torch.equal(model.sums, small_model("chain").sums)


def test_a_tilde_is_home_for_writing_too(run, tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    model = small_model("chain")
    sw.fit(model, model.sample(4), epochs=1, save_to="~/model")
    assert torch.equal(sw.load("~/model").sums, model.sums)
    run("sample ~/model --output=~/drawn.npy")
    assert [file.name for file in tmp_path.iterdir()] == ["home"]
    assert sorted(file.name for file in (tmp_path / "home").iterdir()) == ["drawn.npy", "model"]
    model.save("~draft")
    run("sample ~draft -o ~drawn.npy")
    assert len(sw.data.load("~drawn.npy").values) == 64
