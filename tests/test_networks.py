"""`fit` on an encoder with a head, and their weights on disk."""

import copy

import pytest
import torch
from reference import assert_close
from torch import nn

import sumwise as sw
from sumwise import heads
from sumwise.training import checkpoint, networks


def network(dropout=0.0):
    encoder = nn.Sequential(nn.Linear(2, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Dropout(dropout))
    return heads.Network(encoder, heads.Normal(8))


def data(rows=60):
    x = torch.randn(rows, 2)
    return x, x[:, 0] - x[:, 1] + 0.1 * torch.randn(rows)


def test_fit_gives_the_model_of_a_plain_loop():
    (x, y), model = data(), nn.Sequential(nn.Linear(2, 8), nn.Tanh(), heads.Normal(8))
    plain = copy.deepcopy(model)
    sw.fit(
        model,
        (x.double().numpy(), y),
        epochs=6,
        batch_size=None,
        optimizer=sw.Adam(0.01, weight_decay=0.1),
    )
    adam = torch.optim.AdamW(plain.parameters(), 0.01, weight_decay=0.1)
    for _ in range(6):
        adam.zero_grad()
        (-plain(x).log_prob(y).mean()).backward()
        nn.utils.clip_grad_norm_(plain.parameters(), 10)
        adam.step()
    for ours, theirs in zip(model.parameters(), plain.parameters(), strict=True):
        assert_close(ours, theirs, 1e-4)


def test_the_best_epoch_is_kept_and_loads_into_a_new_module(tmp_path):
    model, (x, y) = network(0.2), data(30)
    history = sw.fit(model, data(), valid=(x, y), batch_size=20, save_to=tmp_path / "weights")
    assert model.training
    loaded = heads.load(network(0.2), tmp_path / "weights").eval()
    assert_close(-loaded(x).log_prob(y).mean(), min(history.valid))
    with pytest.raises(ValueError, match="does not fit the module"):
        heads.load(heads.Normal(8), tmp_path / "weights")


def test_a_resumed_run_ends_where_an_unbroken_one_does(tmp_path, monkeypatch):
    model, rows = network(0.3), data()
    unbroken, options = copy.deepcopy(model), {"epochs": 3, "batch_size": 20, "seed": 0}
    sw.fit(unbroken, rows, **options)
    step = networks.NetworkTask.step
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint.Checkpoints, "is_due", True)
        patch.setattr(networks.NetworkTask, "step", lambda *a: step(*a) / (a[2] != 4))
        with pytest.raises(ZeroDivisionError):
            sw.fit(model, rows, save_to=tmp_path / "weights", **options)
    model = network(0.3)
    sw.fit(model, rows, save_to=tmp_path / "weights", resume=True, **options)
    assert all(map(torch.equal, model.state_dict().values(), unbroken.state_dict().values()))


def test_tied_weights_are_saved(tmp_path):
    layer = nn.Linear(2, 2)
    heads.save(nn.Sequential(layer, layer), tmp_path / "weights")
    other = heads.load(nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)), tmp_path / "weights")
    assert torch.equal(other[1].weight, layer.weight)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda x, y: {"train": x}, r"\(x, y\)"),
        (lambda x, y: {"train": (x, y[:5])}, "one number of rows"),
        (lambda x, y: {"train": (x, y[:, None])}, r"y has shape \[60, 1\]"),
        (lambda x, y: {"train": (x, y * 1e30)}, "not finite"),
        (lambda x, y: {"optimizer": "em"}, "EM is for circuits"),
        (lambda x, y: {"prune": 0.1}, "for circuits"),
        (lambda x, y: {"model": nn.Linear(2, 2)}, "ends in one"),
    ],
)
def test_bad_input_names_its_cause_and_harms_no_weight(change, cause):
    model, rows = network(), data()
    before = copy.deepcopy(model)
    with pytest.raises((ValueError, TypeError), match=cause):
        sw.fit(**{"model": model, "train": rows} | change(*rows))
    assert all(map(torch.equal, model.parameters(), before.parameters()))
