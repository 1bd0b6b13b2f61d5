import itertools
from collections import Counter

import numpy as np
import pytest
import torch
from scipy import stats

from sumwise.patches import Bisection, Grid, Sampler, Uniform

SAMPLERS = [Uniform((2, 3)), Grid(2, keep=0.3), Bisection(8)]


def draw_counts(sampler, shape, draws):
    generator = torch.Generator().manual_seed(0)
    return Counter(sampler.sample(shape, generator).numpy().tobytes() for _ in range(draws))


def assert_distributed_as(sampler, shape, weights, draws=4000):
    counts = draw_counts(sampler, shape, draws)
    assert set(counts) <= set(weights)
    expected = np.array(list(weights.values())) * draws / sum(weights.values())
    assert stats.chisquare([counts[patch] for patch in weights], expected).pvalue > 1e-3


def rectangles(shape, size, corners):
    patch = np.zeros(shape, bool)
    for top, left in corners:
        patch[top : top + size[0], left : left + size[1]] = True
    return patch.tobytes()


def whole_cells_by_origin(shape, size):
    (height, width), (p, q) = shape, size
    for x0, y0 in itertools.product(range(-p + 1, 1), range(-q + 1, 1)):
        corners = itertools.product(range(x0, height, p), range(y0, width, q))
        yield [(x, y) for x, y in corners if 0 <= x <= height - p and 0 <= y <= width - q]


def test_uniform_reaches_every_position_equally():
    corners = itertools.product(range(3), range(4))
    weights = {rectangles((4, 6), (2, 3), [corner]): 1 for corner in corners}
    assert_distributed_as(Uniform((2, 3)), (4, 6), weights)


@pytest.mark.parametrize(
    ("shape", "size", "keep"), [((4, 7), (2, 3), 0.35), ((3, 5), (3, 2), 0.6), ((5, 4), (2, 2), 1)]
)
def test_grid_matches_the_enumeration_of_non_empty_draws(shape, size, keep):
    weights = Counter()
    for cells in whole_cells_by_origin(shape, size):
        for count in range(1, len(cells) + 1):
            for kept in itertools.combinations(cells, count):
                chance = keep**count * (1 - keep) ** (len(cells) - count)
                weights[rectangles(shape, size, kept)] += chance
    assert_distributed_as(Grid(size, keep), shape, +weights)


@pytest.mark.parametrize("keep", [1e-12, 5e-324])
def test_a_tiny_keep_gives_one_cell_anywhere(keep):
    corners = itertools.product(range(3), range(4))
    weights = {rectangles((4, 5), (2, 2), [corner]): 1 for corner in corners}
    assert_distributed_as(Grid(2, keep), (4, 5), weights)


@pytest.mark.parametrize(
    ("shape", "size"), [((28, 28), (8, 8)), ((9, 14), (4, 3)), ((5, 5), (5, 4))]
)
def test_expected_cells_is_the_mean_over_origins(shape, size):
    mean = np.mean([len(cells) for cells in whole_cells_by_origin(shape, size)])
    assert Grid(size, 0.3).expected_cells(shape) == pytest.approx(0.3 * mean)


@pytest.mark.parametrize(
    ("size", "keep", "pixels"), [(8, 0.1451, 64), (8, 0.8889, 392), (4, 0.6272, 392)]
)
def test_published_grid_probabilities(size, keep, pixels):
    assert Grid(size, keep).expected_pixels((28, 28)) == pytest.approx(pixels, rel=1e-3)
    assert Grid.covering(size, pixels, (28, 28, 3)).keep == pytest.approx(keep, abs=5e-5)


@pytest.mark.parametrize("shape", [(4, 4), (5, 5), (4, 7), (1, 4)])
@pytest.mark.parametrize(
    "normals", [[(1, 0)], [(1, 0), (0, 1)], [(1, 0), (0, 1), (1, 1), (1, -1)]], ids=len
)
def test_bisection_matches_integer_geometry(shape, normals):
    row, column = np.indices(shape)
    weights = Counter()
    for a, b in normals:
        side = a * (2 * row + 1 - shape[0]) + b * (2 * column + 1 - shape[1])
        halves = (side > 0, side >= 0, side < 0, side <= 0)
        weights.update(half.tobytes() for half in halves if half.any())
    if len(weights) == 1:
        assert set(draw_counts(Bisection(len(normals)), shape, 20)) == set(weights)
    else:
        assert_distributed_as(Bisection(len(normals)), shape, weights, draws=800)


def test_bisection_angles_are_evenly_spaced():
    # With three lines, the slanted ones are at 60 and 120 degrees, and miss every pixel's centre.
    row, column = np.indices((20, 20)) - 9.5
    sides = [row, row + 3**0.5 * column, row - 3**0.5 * column]
    weights = {(sign * side > 0).tobytes(): 1 for side in sides for sign in (1, -1)}
    assert_distributed_as(Bisection(3), (20, 20), weights, draws=600)


@pytest.mark.parametrize("sampler", SAMPLERS, ids=repr)
def test_a_patch_covers_all_channels_and_follows_its_seed(sampler):
    global_state = torch.get_rng_state()
    grey = sampler.sample((6, 7), torch.Generator().manual_seed(1))
    colour = sampler.sample(torch.Size((6, 7, 3)), torch.Generator().manual_seed(1))
    assert grey.dtype == colour.dtype == torch.bool
    assert torch.equal(colour, torch.stack([grey] * 3, dim=2))
    assert torch.equal(torch.get_rng_state(), global_state)
    torch.manual_seed(1)
    assert torch.equal(sampler.sample((6, 7)), grey)


def test_equal_samplers_have_one_repr():
    assert repr(Uniform([8, 8])) == repr(Uniform(np.int64(8))) == "Uniform(size=8)"
    assert repr(Grid([2, 3], np.float32(1))) == "Grid(size=(2, 3), keep=1.0)"
    assert repr(Bisection(np.int64(4))) == "Bisection(lines=4)"


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (Sampler, TypeError, "abstract"),
        (lambda: Uniform(0), ValueError, "at least 1"),
        (lambda: Uniform(2.5), TypeError, "whole number"),
        (lambda: Uniform((1, 2, 3)), ValueError, "height, width"),
        (lambda: Grid(2, 0), ValueError, "above 0"),
        (lambda: Grid(2, 1.1), ValueError, "at most 1"),
        (lambda: Grid(2, float("nan")), ValueError, "above 0"),
        (lambda: Grid(2, "0.5"), TypeError, "a number"),
        (lambda: Grid.covering(8, 500, (28, 28)), ValueError, "at most 441"),
        (lambda: Bisection(0), ValueError, "at least 1"),
        (lambda: Uniform((2, 9)).sample((8, 8)), ValueError, "2 x 9 does not fit"),
        (lambda: Grid(9, 0.5).sample((8, 12)), ValueError, "9 x 9 does not fit"),
        (lambda: Bisection(2).sample((64,)), ValueError, "an image is"),
        (lambda: Bisection(2).sample((2, 8, 8, 3)), ValueError, "an image is"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
