"""The numerical rules."""

import copy
import math

import numpy as np
import pytest
import reference
import torch
from reference import EVERY, SHARING, assert_close, every_row, posterior_table, small_model

import sumwise as sw

layers = pytest.mark.parametrize("layer", ["tucker", "cp"])


@layers
@pytest.mark.parametrize("steps", [(8, 1), 16])
def test_a_row_far_below_minus_fifty_thousand_nats(layer, steps):
    model = sw.Circuit(
        sw.structures.poon_domingos((32, 32), steps if steps == 16 else (16, 8, 4, 2, 1)),
        sw.leaves.Gaussian(),
        3,
        layer,
    )
    x = 13 * torch.randn(2, 32, 32)
    x[:, 0, 0] = 0.5
    observed = torch.ones(32, 32, dtype=torch.bool)
    observed[0, 0] = False
    with torch.no_grad():
        joint = reference.log_prob(model, x)
        assert joint.max() < -50_000
        assert_close(model.log_prob(x), joint)
        conditional = joint - reference.log_prob(model, x, observed)
        assert_close(model.given(x, observed).log_prob(x), conditional)


@layers
def test_a_product_of_tables_where_the_last_unit_wins(layer):
    model = sw.Circuit(sw.structures.poon_domingos((2, 40), 40), sw.leaves.Categorical(2), 2, layer)
    with torch.no_grad():
        model.leaf_parameters[0].copy_(torch.tensor([[9.0, -9.0], [-9.0, 9.0]]))
    x = (torch.arange(80) >= 30).long().view(1, 2, 40)
    assert_close(model.log_prob(x), reference.log_prob(model, x))


@layers
@pytest.mark.parametrize("deviations", [1e3, 1e9])
def test_an_outlier(layer, deviations):
    model = small_model("random", layer, [sw.leaves.Gaussian()])
    x = model.sample(4)
    x[:, 1] = deviations
    observed = torch.tensor([False, True, True, True, False])
    assert_close(model.log_prob(x), reference.log_prob(model, x))
    posterior = model.given(x, observed)
    assert posterior.mean.isfinite().all()
    assert posterior.sample().isfinite().all()
    if deviations == 1e3:
        expected = reference.log_prob(model, x) - reference.log_prob(model, x, observed)
        assert_close(posterior.log_prob(x), expected)


@layers
@pytest.mark.parametrize("spread", [100, 1e6])
def test_weights_at_the_edge(layer, spread):
    model = small_model("poon-domingos", layer, [sw.leaves.Categorical(3)], spread=spread)
    model.leaf_parameters[0].data *= spread
    rows = every_row(model)
    values = model.log_prob(rows)
    assert values.min() < -60
    assert_close(values, reference.log_prob(model, rows))
    values.sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    x = rows[values.argsort()[:5]]
    observed = torch.rand(x.shape) < 0.7
    table = posterior_table(model, x, observed)[1]
    assert_close(model.given(x, observed).mean, torch.tensordot(table, rows.double(), 1))


def copying_model(layer, leaf=None):
    """The first variable is 0 or 1, and picks the unit of the other two."""
    table = sw.leaves.Categorical(2)
    model = sw.Circuit(
        sw.structures.chain(3), [table, table, leaf or table], 2, layer, exact_zeros=True
    )
    same = torch.eye(2)
    with torch.no_grad():
        model.root.zero_()
        model.sums.copy_((torch.diag_embed(same).flatten(1) if layer == "tucker" else same).log())
        model.leaf_parameters[0].copy_(same.log())
    return model


@layers
def test_exact_zeros(layer, tmp_path):
    copying_model(layer).save(tmp_path / "model")
    model = sw.load(tmp_path / "model")
    x = torch.tensor([[0, 0, 0], [1, 1, 1], [0, 1, 1]])
    values = model.log_prob(x)
    assert_close(values, [-math.log(2), -math.log(2), -math.inf])
    values[:2].sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    posterior = model.given(x, torch.tensor([True, False, False]))
    for answer in (posterior.mean, posterior.mode, posterior.sample()):
        assert_close(answer, x[:, :1].expand(3, 3))
    assert_close(posterior.log_prob(x), [0, 0, -math.inf])
    with pytest.raises(ValueError, match="row 2"):
        model.given(x, torch.tensor([True, True, False]))
    with pytest.raises(ValueError, match="row 2"):
        sw.fit(model, x)
    for optimizer in ("adam", "em", "flow-em"):
        sw.fit(model, x[:2], epochs=2, optimizer=optimizer)
        assert_close(model.log_prob(x), values)


@layers
def test_an_exact_zero_leaves_only_a_far_unit(layer):
    model = copying_model(layer, sw.leaves.Gaussian())
    model.leaf_parameters[1].data = torch.tensor([[[0.0, 0.0], [1000.0, 0.0]]])
    x = torch.tensor([[1.0, 1.0, 0.0]])
    assert_close(model.log_prob(x), [-math.log(2) - 500_000 - 0.5 * math.log(2 * math.pi)])


def test_a_bernoulli_can_be_certain():
    model = sw.Circuit(sw.structures.chain(1), sw.leaves.Bernoulli(), 1, exact_zeros=True)
    model.leaf_parameters[0].data.fill_(math.inf)
    assert model.log_prob([[1], [0]]).tolist() == [0, -math.inf]
    assert model.sample(3).tolist() == [[1]] * 3


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("place", range(5))
def test_nan_is_never_an_answer(dtype, place):
    model = small_model("quad-graph").to(dtype)
    x = model.sample(3)
    model.engine.stacks[place].data.view(-1)[0] = math.nan
    with pytest.raises(ValueError, match="NaN"):
        model.log_prob(x)
    with pytest.raises(ValueError, match="NaN"):
        model.sample(2000)


@pytest.mark.parametrize(
    ("leaf", "value"),
    [
        *((sw.leaves.Categorical(256), value) for value in (256, -1, 0.5, 2**40)),
        (sw.leaves.Bernoulli(), 2),
        (sw.leaves.Binomial(5), 6),
        (sw.leaves.Poisson(), 1.5),
        (sw.leaves.Gamma(), 0),
        (sw.leaves.Gaussian(), math.inf),
    ],
)
def test_a_value_outside_the_support_is_an_error_unless_hidden(leaf, value):
    model = sw.Circuit(sw.structures.chain(2), leaf, 2)
    x = np.array([[1, 1], [1, value]])
    for query in (model.log_prob, model.given, lambda x: sw.fit(model, x)):
        with pytest.raises(ValueError, match=r"\[1, 1\] is .* takes only"):
            query(x)
    first, second = model.log_prob(x, observed=np.array([True, False]))
    assert first == second


def test_wrong_shapes_and_types_are_named():
    model = small_model("quad-graph")
    x = model.sample(2)
    with pytest.raises(ValueError, match=r"takes \[rows, 2, 3\]"):
        model.log_prob(x[0])
    with pytest.raises(ValueError, match="does not broadcast"):
        model.log_prob(x, torch.ones(5, dtype=torch.bool))
    with pytest.raises(TypeError, match="boolean"):
        model.log_prob(x, torch.ones(3))
    with pytest.raises(TypeError, match="numbers"):
        model.log_prob("digits")
    with pytest.raises(ValueError, match="GB of memory"):
        sw.Circuit(sw.structures.quad_graph((28, 28)), sw.leaves.Categorical(256), 4096)


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", ">i4", "u8", "f2", "f8", "?"])
def test_every_numeric_dtype_gives_the_same_answer(dtype):
    model = sw.Circuit(sw.structures.chain(3), sw.leaves.Categorical(256), 2)
    x = np.array([[0, 1, 1], [1, 0, 0]])
    assert torch.equal(model.log_prob(x.astype(dtype)[::-1]), model.log_prob(x).flip(0))
    typed, plain = (model.given(rows, [True, False, False]) for rows in (x.astype(dtype), x))
    assert torch.equal(typed.log_prob(x.astype(dtype)), plain.log_prob(x))
    assert torch.equal(typed.marginals().log_prob(x.astype(dtype)), plain.marginals().log_prob(x))


def test_observed_entries_come_back_bit_for_bit():
    model = small_model("random", leaves=[sw.leaves.Gaussian()])
    x = torch.randn(4, 5, dtype=torch.float64)
    observed = torch.rand(4, 5) < 0.5
    posterior = model.given(x, observed)
    for answer in (posterior.mean, posterior.mode, posterior.sample()):
        assert torch.equal(answer[observed], x[observed])


def test_queries_keep_no_state_on_the_model():
    model = small_model("quad-graph", leaves=EVERY)
    before, weights = dict(vars(model)), [parameter.clone() for parameter in model.parameters()]
    x = model.sample(3)
    posterior = model.given(x, x > 0.5)
    assert posterior.log_prob(posterior.mode).isfinite().all()
    assert vars(model) == before
    assert all(map(torch.equal, model.parameters(), weights))


def test_a_parameter_of_another_shape_is_refused():
    model = sw.Circuit(sw.structures.chain(2), sw.leaves.Categorical(17), 2)
    model.leaf_parameters[0].data = torch.zeros(2, 2, 4)
    with pytest.raises(ValueError, match="must keep the shapes"):
        model.log_prob([[6, 6]])


def test_large_whole_numbers_come_back_untouched():
    model = sw.Circuit(sw.structures.chain(2), [sw.leaves.Poisson(), sw.leaves.Gaussian()], 2)
    posterior = model.given([[1_700_000_001, 0]], [True, False])
    for answer in (posterior.mean, posterior.sample(), posterior.marginals().mean):
        assert answer[0, 0].item() == 1_700_000_001


def test_log_space_chunks_allow_for_every_term():
    engine = sw.Circuit(sw.structures.chain(2), sw.leaves.Categorical(4), exact_zeros=True).engine
    rows = next(engine.chunks(60_000, 1, False)).stop
    assert rows * 32**3 * 8 < 2**30


@layers
def test_unobserved_regions_of_a_large_circuit_add_no_rounding(layer):
    model = sw.Circuit(sw.structures.quad_graph((28, 28)), sw.leaves.Categorical(2), 8, layer)
    x = torch.ones(2, 28, 28, dtype=torch.long)
    observed = torch.zeros(2, 28, 28, dtype=torch.bool)
    observed[1, 3, 4] = True
    with torch.no_grad():
        assert_close(model.log_prob(x, observed), reference.log_prob(model, x, observed), 0, 5e-7)


def test_arrays_of_any_layout_give_the_same_answer():
    model = sw.Circuit(sw.structures.chain(3), sw.leaves.Categorical(3), 2)
    row, frozen = np.array([[0, 1, 2]]), np.array([[0, 1, 2]])
    frozen.flags.writeable = False
    for same in (row[::-1], frozen, row.astype(">i2"), np.array([[2, 1, 0]])[:, ::-1]):
        assert model.log_prob(same) == model.log_prob(row)


@pytest.mark.parametrize("sharing", SHARING)
def test_the_size_of_a_block_changes_no_answer(monkeypatch, sharing):
    model = small_model("quad-graph", "cp", EVERY[:4], **SHARING[sharing])
    x = model.sample(5)

    def answers():
        trained = copy.deepcopy(model)
        sw.fit(trained, x, epochs=1, optimizer=sw.Adam(eps=1e-3), seed=0)
        cut, posterior = model.restricted(high=x), model.given(x, x > 0)
        slopes = torch.autograd.grad(model.log_prob(x).sum(), list(model.leaf_parameters))
        return cut.log_evidence, cut.mean, posterior.variance, slopes, list(trained.parameters())

    whole = answers()
    for name in ("engine.LEAF_BLOCK", "mixtures.BLOCK", "restricted.BLOCK", "restricted.WALKED"):
        monkeypatch.setattr(f"sumwise.circuit.{name}", 1)
    torch.testing.assert_close(answers(), whole)


def test_a_narrow_variance_at_a_high_level_keeps_its_digits():
    model = sw.Circuit(sw.structures.chain(2), sw.leaves.Categorical(256), 3)
    with torch.no_grad():
        model.leaf_parameters[0][..., 250] += torch.tensor([22.0, 25.0, 40.0])
    x = torch.cartesian_prod(torch.arange(256), torch.tensor([250]))
    odds = reference.log_prob(model, x).softmax(0)
    posterior = model.given(x[:1], torch.tensor([False, True]))
    mean = odds @ x[:, 0].double()
    assert_close(posterior.variance[0, 0], odds @ (x[:, 0] - mean) ** 2, atol=0)
