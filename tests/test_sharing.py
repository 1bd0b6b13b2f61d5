"""Tied and reweighted weights: what is shared, how it trains, and the pruned walk."""

import copy

import numpy as np
import pytest
import reference
import torch
from reference import EVERY, LOGISTIC, SHARING, STRUCTURES, assert_close, small_model

import sumwise as sw
from sumwise.circuit.engine import conditional_seeds
from sumwise.kernels.cpu.pruned.walk import PrunedWalk
from sumwise.kernels.sinks import Gradient
from sumwise.training import step


def tree(shape=(5, 6), units=(20, 70, 33), leaf=sw.leaves.Categorical(7), spread=2):  # noqa: B008
    graph = sw.structures.quad_tree(shape, split_channels=True)
    model = sw.Circuit(graph, leaf, units, "cp", tied=True, reweighted=True)
    with torch.no_grad():
        for logits in (*reference.sum_stacks(model), *model.offsets):
            logits.normal_(0, spread)
    return model


def pruned(model, x, views, prune):
    """The conditional's values, and the gradient of their mean."""
    engine = model.engine
    walk = engine.training_pass(x.flatten(1), views.flatten(2), True, prune)
    assert isinstance(walk, PrunedWalk)
    totals = [torch.zeros_like(stack) for stack in engine.stacks]
    seeds = conditional_seeds(torch.full([len(x)], 1 / len(x)), len(views))
    walk.downward(seeds, dict(enumerate(map(Gradient, totals))))
    return walk.log_values, torch.cat([total.flatten() for total in totals])


def exact(model, x, views):
    values = torch.stack([reference.log_prob(model, x, view) for view in views])
    total = values[0].mean() - values[1:].sum(0).mean()
    slopes = torch.autograd.grad(total, model.engine.stacks)
    return values.detach(), torch.cat([slope.flatten() for slope in slopes])


def test_a_tree_has_two_matrices_for_each_size_of_rectangle():
    model = sw.Circuit(
        sw.structures.quad_tree((8, 8)), sw.leaves.Categorical(5), 3, "cp", tied=True
    )
    assert model.sums.shape == (2 * 6, 3, 3)
    assert model.leaf_parameters[0].shape == (1, 3, 5)
    assert tree((8, 8), 3).offsets[0].shape == (2 * 63 - 64, 1, 3)


@pytest.mark.parametrize("shape", [(1, 2), (5, 6), (3, 3, 3)])
@pytest.mark.parametrize("units", [1, 64, (20, 70, 33), (130, 5, 17)])
@pytest.mark.parametrize("views", [1, 2])
def test_with_nothing_pruned_the_walk_is_the_reference(shape, units, views):
    model = tree(shape, units)
    x = model.sample(20).repeat(2, 1, *[1] * (len(shape) - 1))[:37]  # equal rows share nodes
    masks = (torch.rand(views, *x.shape) < 0.85).cumprod(0).bool()
    values, slopes = pruned(model, x, masks, 1e-9)
    true_values, true_slopes = exact(model, x, masks)
    assert_close(values, true_values, 1e-3, 0.02)  # weights are rounded to bfloat16
    assert (slopes - true_slopes).norm() <= 0.02 * true_slopes.norm() + 1e-5


def test_pruning_estimates_the_likelihood_without_bias():
    model = tree((2, 4), (30, 64), spread=3)
    x = model.sample(4000)
    views = torch.ones(1, *x.shape, dtype=torch.bool)
    ratios = (pruned(model, x, views, 0.1)[0] - exact(model, x, views)[0]).exp()
    assert ratios.std() > 0.1
    assert abs(ratios.mean() - 1) < 4 * ratios.std() / 4000**0.5


def test_threads_change_no_bit_of_a_pruned_step():
    model, threads, results = tree(), torch.get_num_threads(), []
    x = model.sample(50)
    for count in (1, 2):
        torch.set_num_threads(count)
        results.append(pruned(model, x, torch.ones(1, *x.shape, dtype=torch.bool), 0.02))
    torch.set_num_threads(threads)
    assert torch.equal(results[0][0], results[1][0])
    assert_close(results[0][1], results[1][1])


def test_pruned_training_is_as_good_as_exact_training():
    train, valid = (sw.data.load(f"digits:{part}").values for part in ("train", "valid"))
    start, scores = tree((8, 8), 48, sw.leaves.DiscretisedLogistic(17, 1), spread=1), []
    for prune in (0, 0.02):
        model, adam = copy.deepcopy(start), sw.Adam(0.5, anneal=True, weight_decay=0.04)
        history = sw.fit(model, train, valid=valid, epochs=8, optimizer=adam, prune=prune, seed=0)
        scores.append(sw.score(model, valid))
        assert min(history.valid) == pytest.approx(scores[-1].nll, abs=0.1)
    assert scores[1].bpd < scores[0].bpd + 0.02 < 2.1


@pytest.mark.parametrize("prune", [0, 1e-9])
def test_a_batch_walked_in_parts_takes_the_same_step(prune, monkeypatch):
    whole = tree(units=9, leaf=LOGISTIC[0])
    parts, x = copy.deepcopy(whole), whole.sample(40)
    options = {"epochs": 2, "optimizer": sw.Adam(eps=1e-3), "prune": prune, "seed": 0}
    sw.fit(whole, x, **options)
    monkeypatch.setattr(step, "STEP_BYTES", 11 * whole.engine.bytes_per_row(True, prune))
    sw.fit(parts, x, **options)
    for ours, theirs in zip(parts.parameters(), whole.parameters(), strict=True):
        assert_close(ours, theirs, 1e-3, 1e-3)


@pytest.mark.parametrize("layer", ["tucker", "cp"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("sharing", ["tied", "reweighted"])
def test_fit_gives_the_model_of_a_plain_torch_loop(layer, dtype, sharing):
    leaves = [sw.leaves.Categorical(3), sw.leaves.Binomial(2)]
    fused = small_model("poon-domingos", layer, leaves, (4, 2, 3), **SHARING[sharing]).to(dtype)
    plain, x = copy.deepcopy(fused), torch.randint(3, (50, 2, 3))
    sw.fit(fused, x, epochs=6, optimizer=sw.Adam(0.05, eps=1e-4))
    adam = torch.optim.Adam(plain.parameters(), 0.05, eps=1e-4)
    for _ in range(6):
        adam.zero_grad()
        (-reference.log_prob(plain, x).mean()).backward()
        adam.step()
    for ours, theirs in zip(fused.parameters(), plain.parameters(), strict=True):
        assert_close(ours, theirs, 1e-3, 2e-4)


@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize(
    "leaves", [EVERY, EVERY[:1], EVERY[3:4]], ids=["mixed", "table", "gaussian"]
)
def test_em_on_tied_weights_climbs(structure, leaves):
    x = small_model(structure, leaves=leaves, spread=4, seed=6).sample(200).float()
    x[torch.rand(x.shape) < 0.2] = torch.nan
    model = small_model(structure, "cp", leaves, (4, 2), tied=True)
    twin = copy.deepcopy(model)
    losses = np.array(sw.fit(model, x, epochs=15, batch_size=None, optimizer=sw.EM(1.0)).train)
    assert (np.diff(losses) < 2e-6).all()
    assert sw.fit(twin, x, epochs=5, optimizer="flow-em").train[-1] < losses[0] > losses[-1]


@pytest.mark.parametrize("optimizer", ["em", "flow-em"])
@pytest.mark.parametrize("options", [SHARING["reweighted"], {"leaves": LOGISTIC}])
def test_em_is_refused_where_it_has_no_closed_form(optimizer, options):
    model = small_model("quad-tree", **options)
    with pytest.raises(ValueError, match="no closed-form step"):
        sw.fit(model, model.sample(5), optimizer=optimizer)
