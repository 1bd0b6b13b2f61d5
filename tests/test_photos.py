"""Pictures of any size: their layers, patches, repairs and scores."""

import itertools
import math

import numpy as np
import pytest
import torch
from scipy import ndimage, sparse
from scipy.sparse.linalg import spsolve

import sumwise as sw
from sumwise.photos import splines, tiles


def stripes(height, width, colour=(120, 120, 120)):
    """Sharp stripes, two rows wide, which diffusion cannot carry across a hole."""
    rows = np.where(np.arange(height) // 2 % 2, 40, -40)[:, None, None]
    return np.broadcast_to(rows + np.array(colour), (height, width, 3)).astype(np.uint8)


def holes(height, width, size=3, every=11):
    return np.logical_and.outer(
        np.arange(height) % every >= every - size, np.arange(width) % every >= every - size
    )


def circuit(shape, units=16):
    structure = sw.structures.quad_tree(shape, split_channels=True)
    leaf = sw.leaves.DiscretisedLogistic(256)
    return sw.Circuit(structure, leaf, units, "cp", tied=True, reweighted=True)


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    fitted = circuit((8, 8, 3), 32)
    grain = np.random.default_rng(0).integers(-6, 7, (60, 60, 3))
    rows = sw.photos.patches(stripes(60, 60) + grain, 640, side=8).values
    sw.fit(fitted, rows, epochs=12, batch_size=32, optimizer=sw.Adam(0.4, anneal=True))
    return fitted


@pytest.mark.parametrize("box", [np.s_[9:14, 20:25], np.s_[5:50, 8:60], np.s_[:30, :17]])
def test_diffusion_solves_laplaces_equation(box):
    values = ndimage.gaussian_filter(np.random.default_rng(0).normal(0, 300, (57, 71)), 4)
    missing = np.zeros(values.shape, bool)
    missing[box] = True
    paths = [sparse.csgraph.laplacian(sparse.eye(n, k=1) + sparse.eye(n, k=-1)) for n in (71, 57)]
    laplacian, lost = sparse.kronsum(*paths).tocsr(), missing.ravel()
    exact = spsolve(laplacian[lost][:, lost], -laplacian[lost][:, ~lost] @ values[~missing])
    filled = values.astype(np.float32)[..., None]
    splines.diffuse(filled, missing)
    assert np.abs(filled[missing, 0] - exact).max() < 0.03 * np.ptp(values)


def test_the_guess_carries_a_smooth_curve_on():
    bowl = np.add.outer(*[np.arange(-12, 13) ** 2 * 0.8] * 2)[..., None]
    missing = np.pad(np.ones((5, 5), bool), 10)
    diffused = bowl.copy()
    splines.diffuse(diffused, missing)
    assert (
        np.abs(splines.guess(bowl, missing).values - bowl).max()
        < 0.5
        < 5
        < np.abs(diffused - bowl).max()
    )


def test_patches_favour_contrast_and_mark_what_is_missing():
    picture = np.full((40, 200), 90, np.uint8)
    picture[:, :40] = stripes(40, 40)[..., 0]
    missing = holes(40, 200)
    values, observed = sw.photos.patches(picture, 500, 8, missing)
    assert (values.std((1, 2)) > 10).mean() > 0.7
    assert 0.02 < (~observed).mean() < 0.15
    painted = sw.photos.patches(np.where(missing, 255, picture), 500, 8, missing)
    assert np.array_equal(painted.values, values)


def test_a_few_patches_of_a_large_picture_show_no_seams():
    ramp = np.broadcast_to(np.arange(1000)[:, None] // 4, (1000, 300))
    assert np.abs(sw.photos.patches(ramp, 200, 8).values - 128.0).max() <= 1


@pytest.mark.parametrize("method", ["mean", "mode", "sample"])
def test_repair_carries_a_pattern_across_holes_in_an_unseen_colour(model, method):
    picture, missing = stripes(37, 50, (200, 60, 90)), holes(37, 50)
    damaged = np.where(missing[..., None], 0, picture)
    values = sw.photos.inpaint(model, damaged, missing, method).values
    assert np.array_equal(values[~missing], picture[~missing])
    diffused = picture.astype(np.float32)
    splines.diffuse(diffused, missing)
    assert np.abs(values - picture).mean() < 0.25 * np.abs(diffused - picture).mean()


def test_what_is_painted_on_a_hole_does_not_matter(model):
    picture, missing = stripes(30, 30), holes(30, 30)
    repairs = [
        sw.photos.inpaint(model, np.where(missing[..., None], paint, picture), missing)
        for paint in (0, 255)
    ]
    assert all(map(np.array_equal, *repairs))


def test_a_large_hole_has_no_seams_and_grows_less_sure_inwards():
    torch.manual_seed(0)
    picture = np.add.outer(np.arange(70), np.arange(80)).astype(np.uint8)
    noisy = picture + np.random.default_rng(0).integers(8, size=picture.shape)
    smooth = circuit((8, 8))
    sw.fit(smooth, sw.photos.patches(noisy, 1000, 8).values, epochs=6, optimizer=sw.Adam(0.3, True))
    missing = np.pad(np.ones((40, 50), bool), 15)
    values, deviation = sw.photos.inpaint(smooth, picture, missing)
    for axis in range(2):
        assert np.abs(np.diff(values, axis=axis) - 1).max() < 1.5
    assert not deviation[~missing].any()
    assert 0 < deviation[15, 40] < deviation[35, 40]


@pytest.mark.parametrize("shape", [(1, 2), (3, 40), (9, 8, 1), (17, 23, 3)])
@pytest.mark.parametrize("method", ["mean", "mode", "sample"])
def test_any_size_is_repaired_from_one_known_pixel(model, shape, method):
    picture, missing = np.full(shape, 99, np.uint8), np.ones(shape[:2], bool)
    missing[0, -1] = False
    values = sw.photos.inpaint(model, picture, missing, method).values
    assert values.shape == shape
    assert (values[0, -1] == 99).all()
    assert 0 <= values.min() <= values.max() <= 255


def test_batches_of_tiles_are_bounded_and_change_nothing(model, monkeypatch):
    picture, missing = stripes(30, 40), holes(30, 40)
    whole = sw.photos.inpaint(model, picture, missing).values
    sizes, given = [], model.given
    monkeypatch.setattr(tiles, "TILES_AT_ONCE", 7)
    monkeypatch.setattr(model, "given", lambda x, known: sizes.append(len(x)) or given(x, known))
    assert sw.photos.inpaint(model, picture, missing).values == pytest.approx(whole, abs=1e-2)
    assert max(sizes) == 7


def test_the_bound_spends_no_more_than_all_probability():
    """Over every 1 x 2 picture that has one of a few left pixels."""
    flat = circuit((2, 2), 2)
    with torch.no_grad():
        flat.leaf_parameters[0][..., 0], flat.leaf_parameters[0][..., 1] = 128 / 255, -3.0
    pictures = itertools.product([100], range(256))
    total = sum(math.exp(sw.photos.log_prob(flat, np.array([pair]))) for pair in pictures)
    assert 1e-6 < total < 1 / 256


def test_surprise_finds_a_blemish(model):
    clean = stripes(40, 45)
    marked = clean.copy()
    marked[20:24, 30:33] = (255, 0, 255)
    normal, strange = (sw.photos.surprise(model, picture) for picture in (clean, marked))
    row, column = np.unravel_index(strange.pixels.argmax(), (40, 45))
    assert 20 <= row < 24
    assert 30 <= column < 33
    assert strange.worst > normal.worst
    assert sw.photos.log_prob(model, marked) < sw.photos.log_prob(model, clean)


def test_pixel_surprise_is_a_ratio_of_marginals():
    small, x = circuit((3, 4), 4), torch.randint(256, (2, 3, 4))
    context = torch.ones(3, 4, dtype=torch.bool)
    context[1::2, ::2] = False
    joined = context.clone()
    joined[1, 2] = True
    bits = (small.log_prob(x, context) - small.log_prob(x, joined)).detach() / math.log(2)
    assert sw.metrics.pixel_surprise(small, x)[:, 1, 2] == pytest.approx(bits, abs=1e-3)


def test_nccll_of_independent_pixels_is_their_bits_per_dimension():
    structure = sw.structures.quad_tree((5, 6))
    alike = sw.Circuit(structure, sw.leaves.Categorical(4), 1, "cp", tied=True)
    x = torch.full((3, 5, 6), 2)
    result = sw.metrics.nccll(alike, x, sizes=[(2, 3), (4, 4)])
    assert result.mean == pytest.approx(sw.score(alike, x).bpd, rel=1e-5)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"picture": np.zeros((9, 9))}, "integers"),
        ({"picture": np.full((9, 9), 300)}, "0 to 255"),
        ({"picture": np.zeros((9, 9, 4), int)}, "H, W"),
        ({"missing": np.ones((9, 9), bool)}, "every pixel"),
        ({"missing": np.zeros((9, 8), bool)}, "shape"),
        ({"missing": np.zeros((9, 9), int)}, "boolean"),
        ({"method": "median"}, "method"),
        ({"stride": 9}, "at most"),
        ({"model": circuit((4, 4)), "picture": stripes(9, 9, (50, 90, 90))}, "in colour"),
        ({"model": circuit((4, 5))}, "square"),
    ],
)
def test_bad_input_names_its_cause(model, change, cause):
    usual = {"model": model, "picture": stripes(9, 9), "missing": np.eye(9, dtype=bool)}
    with pytest.raises((ValueError, TypeError), match=cause):
        sw.photos.inpaint(**usual | change)
