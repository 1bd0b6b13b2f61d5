"""Two gloo processes on loopback, against one process."""

import copy
import json
import os
import sys
from datetime import timedelta

import pytest
import torch
from reference import EVERY, LOGISTIC, SHARING, assert_close, small_model
from torch import distributed

import sumwise as sw

ADAM = sw.Adam(0.1, anneal=True, eps=1e-3)
RUNS = [
    ("tucker", EVERY, "none", ADAM, sw.objectives.Conditional(sw.patches.Uniform(2))),
    ("cp", LOGISTIC, "reweighted", ADAM, sw.objectives.Pseudolikelihood()),
    ("cp", EVERY, "none", sw.EM(0.3), None),
    ("tucker", EVERY, "tied", sw.FlowEM(), None),
]


def trained(run, path, nudge=0.0, **options):
    layer, leaves, sharing, optimizer, objective = run
    x = small_model("quad-graph", leaves=leaves, spread=4).sample(61)
    model = small_model("quad-graph", layer, leaves, **SHARING[sharing])
    model.root.data[..., 0] += nudge
    # The last batch has one row, so one process has none.
    history = sw.fit(
        model, x[:46], valid=x[46:], epochs=3, batch_size=15, optimizer=optimizer,
        objective=objective, save_to=path, **options,
    )  # fmt: skip
    return model, history


def member(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.set_num_threads(1)
    distributed.init_process_group(
        "gloo", f"file://{folder}/store", timedelta(minutes=5), world_size=2, rank=rank
    )
    for number, run in enumerate(RUNS):
        alone, expected = trained(run, None, parallel=False)
        model, history = trained(run, folder / f"{number}-{rank}", nudge=rank)
        assert_close(history.train + history.valid, expected.train + expected.valid, 1e-4)
        for ours, theirs in zip(model.parameters(), alone.parameters(), strict=True):
            assert_close(ours, theirs, 1e-3, 1e-3)
        assert all(
            map(torch.equal, sw.load(folder / f"{number}-0").parameters(), model.parameters())
        )
        assert not (folder / f"{number}-1").exists()

    x = model.sample(40).nan_to_num()
    distributed.broadcast(x, 0)
    steps = torch.tensor(sw.fit(copy.deepcopy(model), x, minutes=0.005, batch_size=4).steps)
    distributed.broadcast(first := steps.clone(), 0)
    assert steps == first
    with pytest.raises(ValueError, match="differ in their data"):
        sw.fit(model, x[rank::2])
    strict = small_model("chain", "cp", [sw.leaves.Poisson()])
    strict.leaf_parameters[0].data.fill_(-torch.inf)
    with pytest.raises(ValueError, match="row 3"):
        sw.fit(strict, torch.zeros(4, 4).index_fill(0, torch.tensor(3), 1), optimizer="em")
    network = sw.heads.Network(torch.nn.BatchNorm1d(3), sw.heads.Normal(3))
    distributed.broadcast(pairs := torch.randn(40, 4), 0)
    sw.fit(network, (pairs[:, :3], pairs[:, 3]), epochs=2, batch_size=20)
    distributed.broadcast(first := network.encoder.running_mean.clone(), 0)
    assert first.any()
    assert torch.equal(network.encoder.running_mean, first)
    distributed.destroy_process_group()


def test_a_shared_batch_gives_the_model_of_one_process(tmp_path):
    torch.multiprocessing.spawn(member, (tmp_path,), nprocs=2)


def test_torchrun(run, torchrun):
    command = (
        "fit digits --epochs 1 --units 8 --prune 0 --lr 0.05 --device cpu --objective uniform:3 -o"
    )
    printed = torchrun(f"{command} shared").stdout
    assert printed.count("Saved") == 1
    run(f"{command} alone")
    shared, alone = (
        json.loads(run(f"score {name} digits:test --json")) for name in ("shared", "alone")
    )
    assert shared == pytest.approx(alone, rel=1e-4)
