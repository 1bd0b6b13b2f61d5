"""NCCLL, overfitting and FID, against their definitions."""

import json
import math

import numpy as np
import pytest
import reference
import torch
from reference import EVERY, FINITE, SHARING, STRUCTURES, assert_close, small_model
from scipy import linalg

import sumwise as sw
from sumwise.metrics.patch_score import one_patch_each


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("layer", ["tucker", "cp"])
@pytest.mark.parametrize("structure", STRUCTURES)
def test_patches_that_share_a_joint_walk(structure, layer, dtype):
    sharing = list(SHARING.values())[len(structure) % 3]
    model = small_model(structure, layer, EVERY if layer == "cp" else FINITE, **sharing).to(dtype)
    x = model.sample(60)
    patches, observed = torch.rand(7, *x.shape[1:]) < 0.4, torch.rand(x.shape) < 0.9
    patches[2], patches[4] = True, False
    found = model.engine.given_the_rest(x.flatten(1), observed.flatten(1), patches.flatten(1))
    joint = reference.log_prob(model, x, observed)
    rests = torch.stack([reference.log_prob(model, x, observed & ~patch) for patch in patches])
    assert_close(found, joint - rests, atol=5e-6)


def test_nccll_approaches_the_mean_over_every_patch():
    model = sw.Circuit(sw.structures.quad_graph((4, 5)), sw.leaves.Categorical(4), 3)
    x, bits = model.sample(1), {(1, 3): [], (3, 1): []}
    for (height, width), found in bits.items():
        for top, left in np.ndindex(5 - height, 6 - width):
            rest = torch.ones(4, 5, dtype=torch.bool)
            rest[top : top + height, left : left + width] = False
            nats = reference.log_prob(model, x, rest) - reference.log_prob(model, x)
            found.append(nats.item() / 3 / math.log(2))
    result = sw.metrics.nccll(model, x.expand(800, 4, 5), [(1, 3)], patches=10)
    assert result.mean == pytest.approx(np.mean([np.mean(b) for b in bits.values()]), rel=3e-3)
    again = [sw.metrics.nccll(model, x, [(1, 3)], seed=seed).mean for seed in (1, 1, 2)]
    assert again[0] == again[1] != again[2]


def test_inpainting_error_of_a_model_that_knows_nothing():
    flat = sw.Circuit(sw.structures.quad_tree((7, 7)), sw.leaves.Categorical(5), 1)
    flat.leaf_parameters[0].data.zero_()
    x, hidden = torch.randint(5, (30, 7, 7)), one_patch_each(30, (7, 7), None, 0)
    assert set(hidden.sum((1, 2)).tolist()) == {1, 3, 4, 9}
    assert_close(sw.metrics.inpainting_error(flat, x), (x[hidden] - 2.0).square().mean().sqrt())


def test_frechet_distance_is_that_of_the_matrix_square_root():
    random = np.random.default_rng(0)
    a, b = (random.normal(size=(rows, 12)) @ random.normal(size=(12, 12)) + 1 for rows in (90, 40))
    p, q = np.cov(a.T), np.cov(b.T)
    expected = np.square(a.mean(0) - b.mean(0)).sum() + np.trace(
        p + q - 2 * linalg.sqrtm(p @ q).real
    )
    assert sw.metrics.frechet_distance(a, b) == pytest.approx(expected, rel=1e-9)


def test_frechet_distance_with_few_rows():
    a = np.random.default_rng(0).normal(size=(5, 2048))
    assert 0 <= sw.metrics.frechet_distance(a, a[::-1]) < 1e-9
    # Tripling about the mean leaves (3 - 1)^2 times the total variance.
    wider = a.mean(0) + 3 * (a - a.mean(0))
    assert sw.metrics.frechet_distance(a, wider) == pytest.approx(4 * a.var(0, ddof=1).sum())
    with pytest.raises(ValueError, match="two rows"):
        sw.metrics.frechet_distance(a, a[:1])


def test_score_prints_every_metric(run, monkeypatch):
    monkeypatch.setattr(sw.metrics, "inception", lambda _: lambda images: images.flatten(1))
    run("fit digits -o model --epochs 4 --units 16")
    wanted = "--metric nccll,inpainting-error --metric sample-fid --metric inpainting-fid"
    found = json.loads(
        run(f"score model digits:test --json --train digits {wanted} --fid-images 180")
    )
    model, test = sw.load("model"), sw.data.load("digits:test").values
    train, held_out = (model.log_prob(x).mean().item() for x in (sw.data.load("digits"), test))
    assert found["overfitting"] == pytest.approx((held_out - train) / held_out, abs=1e-5)
    assert found["nccll_2x2"] == sw.metrics.nccll(model, test).by_size[2, 2][0]
    torch.manual_seed(0)
    pixels = (x.reshape(180, 64) / 16 for x in (test, model.sample(180)))
    assert found["sample_fid"] == pytest.approx(sw.metrics.frechet_distance(*pixels), rel=1e-5)
    assert 0 < found["inpainting_fid"] < found["sample_fid"]
    assert "add --train" in run("score model digits --metric overfitting", fails=True)
    assert "one of" in run("score model digits --metric psnr", fails=True)


def test_drifting_patches_overlap_and_visit_every_place_alike():
    masks = np.stack([sw.patches.Drifting((4, 6)).at(n).sample((12, 15)) for n in range(9000)])
    assert (masks[1:] & masks[:-1]).sum((1, 2)).min() >= 6
    _, counts = np.unique(masks.reshape(9000, -1).argmax(1), return_counts=True)
    assert len(counts) == 9 * 10
    assert 85 < counts.min() <= counts.max() < 115


def test_a_blend_averages_to_its_definition():
    model, own = small_model("quad-graph"), sw.objectives.Composite([([0, 1], [2, 4])])
    x, blend = model.sample(1), sw.objectives.Blend(own, 0.3)
    values = np.array([blend(model, x).item() for _ in range(600)])
    assert np.isclose(values, own(model, x).item()).mean() == pytest.approx(0.3, abs=0.06)
    assert np.isclose(values, model.log_prob(x).item()).mean() == pytest.approx(0.7, abs=0.06)
