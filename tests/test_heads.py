"""One contract for every head."""

import contextlib
import copy
import itertools
import json
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
from reference import assert_close
from scipy import stats
from torch.nn.functional import logsigmoid, softplus

import sumwise as sw
from sumwise import heads

F = 3  # features


def logistic_log_cdf(y, parameters):
    return logsigmoid((y - parameters[..., 0]) / (softplus(parameters[..., 1]) + 1e-3))


def logistic_quantile(logit, parameters):
    return parameters[..., 0] + (softplus(parameters[..., 1]) + 1e-3) * logit


def two_modes(rows):
    return (torch.rand(rows) < 0.3) * 3.0 - 1 + 0.35 * torch.randn(rows)


def two_blobs(rows):
    side = (torch.rand(rows, 1) < 0.3) * 3.0 - 1
    return side * torch.tensor([1, -0.7]) + 0.35 * torch.randn(rows, 2)


def gumbel(rows):
    return 1 - 0.5 * torch.empty(rows).exponential_().log()


def logistic(rows):
    return 1 + 0.5 * torch.rand(rows).logit()


def apart(rows):
    return torch.randn(rows, 2) * torch.tensor([0.5, 1.5]) + 1


def leaning(rows):
    return torch.randn(rows, 2) @ torch.tensor([[1.0, 0.8], [0, 0.4]])


def sticky(rows):
    flips = torch.rand(rows, 3) < torch.tensor([0.3, 0.1, 0.1])
    return flips.cumsum(1) % 2


def parity(rows):
    first = torch.randint(2, (rows, 2))
    return torch.cat([first, (first.sum(1, True) + (torch.rand(rows, 1) < 0.1)) % 2], 1)


class Case(NamedTuple):
    make: Callable
    truth: Callable  # draws from a distribution that the head can express
    values: int | None = None  # of each variable, where they can be listed
    steps: int = 300


def classes(width=16):
    return heads.Categorical(width, 2)


class Tagger(heads.CRF):
    """The same features at each of three steps."""

    def forward(self, h):
        return super().forward(h[..., None, :].expand(*h.shape[:-1], 3, F))


class Picker(heads.Candidates):
    def forward(self, h):
        return super().forward(h, torch.eye(4).to(h), 3)


def circuit(leaf, shape=(3,)):
    return heads.Circuit(F, sw.structures.random_trees(shape, repeats=2), leaf, 4)


PAIRS = sw.objectives.Composite([([0, 1], [2]), ([2], [0])])
CASES = {
    "Normal": Case(lambda: heads.Normal(F), lambda n: 1 + 0.5 * torch.randn(n)),
    "Poisson": Case(lambda: heads.Poisson(F), lambda n: torch.poisson(torch.full([n], 2.5)), 60),
    "Categorical": Case(lambda: heads.Categorical(F, 4), lambda n: torch.randint(2, [n]) * 3, 4),
    "Direct": Case(lambda: heads.Direct(F, torch.distributions.Laplace), logistic),
    "Scalar": Case(
        lambda: heads.Scalar(F, sw.leaves.Binomial(3)), lambda n: (torch.rand(n, 3) < 0.7).sum(1), 4
    ),
    "Mixture": Case(lambda: heads.Mixture(heads.Normal(F), 4), two_modes),
    "GumbelCDF": Case(lambda: heads.GumbelCDF(F, 6), two_modes),
    "CDF": Case(lambda: heads.CDF(F, logistic_log_cdf, 2, log=True), logistic),
    "GumbelQuantile": Case(lambda: heads.GumbelQuantile(F, 3), gumbel),
    "SplineQuantile": Case(lambda: heads.SplineQuantile(F), two_modes),
    "SplineQuantile by CRPS": Case(lambda: heads.SplineQuantile(F, loss="crps"), two_modes),
    "Quantile": Case(
        lambda: heads.Quantile(F, logistic_quantile, 2, logit=True, loss="pinball"), logistic
    ),
    "Flow": Case(lambda: heads.Flow(F, 2, transforms=2, hidden_features=[16]), two_blobs),
    "Generator": Case(lambda: heads.Generator(F, 2, (32, 32)), two_blobs, steps=2000),
    "Generator, adversarial": Case(
        lambda: heads.Generator(F, 2, (32, 32), loss="adversarial"), two_blobs, steps=1750
    ),
    "Candidates": Case(lambda: Picker(F, 4, 8), lambda n: torch.randint(2, [n]) * 2, 4),
    "Energy": Case(lambda: heads.Energy(F, 2, (16, 16), steps=20), two_blobs),
    "Energy by score matching": Case(
        lambda: heads.Energy(F, 2, (16, 16), "langevin", 20, loss="score-matching"),
        lambda n: torch.randn(n, 2) * 0.5 + (torch.rand(n, 1) < 0.5) * 1.5,
    ),
    "MarkovRandomField": Case(lambda: heads.MarkovRandomField(F, 3), sticky, 2),
    "MarkovRandomField, composite": Case(
        lambda: heads.MarkovRandomField(F, 3, objective=PAIRS), sticky, 2
    ),
    "MultivariateNormal": Case(lambda: heads.MultivariateNormal(F, 2), leaning),
    "MultivariateNormal, low-rank": Case(
        lambda: heads.MultivariateNormal(F, 2, "low-rank"), leaning
    ),
    "MultivariateNormal, diagonal": Case(lambda: heads.MultivariateNormal(F, 2, "diagonal"), apart),
    "Independent": Case(lambda: heads.Independent(F, heads.Normal(4), 2), apart),
    "Markov": Case(lambda: heads.Markov(F, classes(), 3, order=2), parity, 2),
    "Autoregressive": Case(lambda: heads.Autoregressive(F, classes(), 3), parity, 2),
    "Autoregressive mixtures": Case(
        lambda: heads.Autoregressive(F, heads.Mixture(heads.Normal(8), 3), 2), two_blobs
    ),
    "CRF": Case(lambda: Tagger(F, 2), sticky, 2),
    "CRF by input": Case(lambda: Tagger(F, 2, "input"), sticky, 2),
    "HMM": Case(lambda: heads.HMM(classes(F), 3, 3), sticky, 2),
    "Mixture of flows": Case(
        lambda: heads.Mixture(heads.Flow(F, 2, "MAF", transforms=1, hidden_features=[8]), 4),
        two_blobs,
    ),
    "Circuit": Case(lambda: circuit(sw.leaves.Categorical(2)), parity, 2),
    "Circuit of normals": Case(lambda: circuit(heads.Normal(1), (2,)), two_blobs),
}
every_head = pytest.mark.parametrize("name", CASES)


def log_density(distribution, y):
    """Up to a constant, where that is all there is."""
    return getattr(distribution, "unnormalised_log_prob", distribution.log_prob)(y)


def space(case, distribution):
    """Points that cover the support, and the volume of each."""
    event = distribution.event_shape
    if case.values:
        points = torch.tensor(list(itertools.product(range(case.values), repeat=event.numel())))
        return points.view(-1, *event), 1.0
    line = torch.linspace(-12, 12, 401) if event else torch.linspace(-60, 60, 24001)
    return torch.cartesian_prod(*[line] * event.numel()), float(
        line[-1] - line[0]
    ) ** event.numel() / (len(line) - 1) ** event.numel()


def apartness(a, b, weights=None):
    """The greatest gap between two CDFs, along directions that tell joint distributions apart."""
    a, b = (x.reshape(len(x), -1).double() for x in (a, b))
    weights, gaps = np.ones(len(b)) if weights is None else weights.double().numpy(), []
    for direction in ([1, 0.013, 0.0017], [0.013, 1, 0.0017], [1, 0.71, 0.33], [1, -0.83, 0.41]):
        x, y = (
            (points @ torch.tensor(direction[: a.shape[1]]).double()).numpy() for points in (a, b)
        )
        cuts = np.quantile(x, np.linspace(0.02, 0.98, 49), method="lower") + 1e-6
        gaps += [abs((x < cut).mean() - weights[y < cut].sum() / weights.sum()) for cut in cuts]
    return max(gaps)


def test_every_head_is_covered_and_the_manual_says_what_it_can_do():
    page = (Path(__file__).parents[1] / "docs/heads.md").read_text()
    rows = {
        row[0]: row[1:] for row in re.findall(r"^\| `(\w+)\(.*\| (\w+) \| (\w+) \|$", page, re.M)
    }
    kinds = {
        n
        for n, kind in vars(heads).items()
        if isinstance(kind, type) and issubclass(kind, heads.Head)
    }
    assert rows.keys() == kinds - {"Head"} <= CASES.keys()
    for name, row in rows.items():
        head = CASES[name].make()
        assert row == (head.assesses, head.samples), name


@every_head
def test_shapes_and_broadcasting(name):
    head, h = CASES[name].make(), torch.randn(2, 5, F)
    distribution = head(h)
    event = distribution.event_shape
    assert isinstance(distribution, torch.distributions.Distribution)
    assert distribution.batch_shape == (2, 5)
    assert head(h[0, 0]).sample().shape == event
    y = distribution.sample((4,))
    assert y.shape == (4, 2, 5, *event)
    assert head.loss(distribution, y[0]).shape == head.score(distribution, y[0]).shape == (2, 5)
    with pytest.raises(ValueError, match="features have shape"):
        head(torch.zeros(2, 3, F + 1)) if not isinstance(head, Tagger) else heads.CRF(F, 2)(
            h[..., :1]
        )
    if head.assesses == "no":
        with pytest.raises(heads.Unable, match="use"):
            distribution.log_prob(y)
    if not isinstance(head, heads.Generator):
        logs = log_density(distribution, y)
        assert logs.shape == (4, 2, 5)
        assert_close(logs[3, 1, 2], log_density(head(h[1, 2]), y[3, 1, 2]), 1e-4, 1e-5)
        shared = log_density(distribution, y[0, 0, 0])
        assert_close(shared[1, 2], log_density(head(h[1, 2]), y[0, 0, 0]), 1e-4, 1e-5)


@pytest.mark.parametrize("name", [name for name in CASES if "Generator" not in name])
@torch.no_grad()
def test_the_density_adds_up_to_one_and_samples_follow_it(name):
    head = CASES[name].make()
    if isinstance(head, heads.MarkovRandomField):
        head.couplings.normal_()
    if isinstance(head, heads.Energy):
        head.network[-1].weight *= 10
    distribution = head(0.5 * torch.randn(F))
    points, volume = space(CASES[name], distribution)
    masses = log_density(distribution, points).double().exp() * volume
    if head.assesses == "exactly":
        assert masses.sum() == pytest.approx(1, abs=3e-3)
    assert apartness(distribution.sample((6000,)), points, masses) < 0.035


@every_head
def test_gradients_are_those_of_finite_differences(name):
    head, h = (
        CASES[name].make().double(),
        torch.randn(2, F, dtype=torch.float64, requires_grad=True),
    )
    distribution = head(h)
    y = distribution.sample()

    def drawn(h):
        torch.manual_seed(0)
        return head(h).rsample()

    if distribution.has_rsample:
        assert torch.autograd.gradcheck(drawn, h, atol=1e-4)
    if isinstance(head, heads.Generator):
        return
    assert torch.autograd.gradcheck(lambda h: log_density(head(h), y), h, atol=1e-4)
    log_density(head(h), y).sum().backward()
    moved, slope = copy.deepcopy(head), 0.0
    for old, new in zip(head.parameters(), moved.parameters(), strict=True):
        direction = torch.randn_like(old)
        new.data += 1e-7 * direction
        slope += 0 if old.grad is None else (old.grad * direction).sum()
    change = (log_density(moved(h), y) - log_density(head(h), y)).sum()
    assert_close(change / 1e-7, slope, 1e-3, 1e-4)


@every_head
@pytest.mark.parametrize("size", [1, 1e2, 1e4])
@torch.no_grad()
def test_far_tails_and_extreme_parameters(name, size):
    case, h = CASES[name], size * torch.randn(6, F)
    head = case.make()
    distribution, wide = head(h), copy.deepcopy(head).double()(h.double())
    assert not distribution.sample((3,)).isnan().any()
    if isinstance(head, heads.Generator):
        return
    if case.values:
        y = space(case, distribution)[0][:, None]
    else:
        far = torch.tensor([-3e38, -1e20, -1e6, -300, -40, 40, 300, 1e6, 1e20, 3e38])
        y = far.view(-1, 1, *[1] * len(distribution.event_shape)).expand(
            -1, 6, *distribution.event_shape
        )
    logs, exact = log_density(distribution, y), log_density(wide, y if case.values else y.double())
    assert not logs.isnan().any()
    assert (logs < torch.inf).all()
    if size < 1e4:  # beyond that, float32 features do not settle the parameters to a nat
        held = exact > -1e37
        assert_close(logs[held], exact[held], 2e-3, 2e-3)
        assert (logs[~held] < -1e36).all()


@every_head
def test_it_recovers_a_known_distribution(name):
    case = CASES[name]
    head, y = case.make(), case.truth(128 * 25)
    adversarial = "adversarial" in name
    lr = 0.003 if adversarial else 0.01 if name.startswith(("Generator", "Flow")) else 0.04
    optimizer = sw.Adam(lr, anneal=True, betas=(0.5, 0.99) if adversarial else (0.9, 0.99))
    sw.fit(
        head,
        (torch.ones(len(y), F), y),
        epochs=case.steps // 25,
        batch_size=128,
        optimizer=optimizer,
    )
    # These two find the modes, and weigh them only roughly.
    limit = 0.15 if adversarial else 0.1 if "score matching" in name else 0.06
    draws = head(torch.ones(F)).sample((3000,))
    assert apartness(draws, case.truth(20_000)) < limit
    if case.truth in (two_modes, two_blobs):
        first = draws.reshape(3000, -1)[:, 0]
        assert ((first - 0.5).abs() < 0.5).float().mean() < 0.1  # one normal puts a quarter there


def test_far_tails_are_scipys():
    y = torch.tensor([-500.0, -30, 0.5, 30, 500])
    raw = torch.tensor([1.0, math.log(math.e**2 - 1)])
    for head, expected in [
        (heads.Normal(F), stats.norm(1, 2)),
        (heads.CDF(F, logistic_log_cdf, 2, log=True), stats.logistic(1, 2.001)),
        (heads.Quantile(F, logistic_quantile, 2, logit=True), stats.logistic(1, 2.001)),
    ]:
        distribution = head.distribution(raw)
        assert_close(distribution.log_prob(y), expected.logpdf(y.double()))
        assert_close(distribution.icdf(torch.tensor(0.9)), expected.ppf(0.9))
        assert_close([distribution.mean, distribution.variance], expected.stats(), 1e-4)
    counts = heads.Poisson(F).distribution(torch.tensor([[-200.0], [1e6]]))
    expected = stats.poisson.logpmf([3, 1_000_900], [math.exp(-200), 1e6])
    assert_close(counts.log_prob(torch.tensor([3, 1_000_900])), expected)


def test_gumbel_heads_are_their_definitions():
    def quantile(p, parameters):
        raw, locations = parameters.chunk(2, -1)
        return (softplus(raw) * (locations - (-p[..., None].log()).log())).sum(-1)

    def cdf(y, parameters):
        logits, locations, raw = parameters.chunk(3, -1)
        return (
            logits.softmax(-1) * (-((locations - y[..., None]) / softplus(raw)).exp()).exp()
        ).sum(-1)

    parameters, y = torch.randn(6), torch.linspace(-1, 9, 11)
    for built_in, supplied in [
        (heads.GumbelCDF(F, 2), heads.CDF(F, cdf, 6)),
        (heads.GumbelQuantile(F, 3), heads.Quantile(F, quantile, 6)),
    ]:
        ours, general = (head.distribution(parameters) for head in (built_in, supplied))
        assert_close(ours.log_prob(y), general.log_prob(y), 1e-4, 1e-4)
        assert_close(ours.cdf(y), general.cdf(y), 1e-4)
    weights = softplus(parameters[:3])
    expected = stats.gumbel_r(float(weights @ parameters[3:]), float(weights.sum()))
    assert_close(general.log_prob(y), expected.logpdf(y), 1e-4)


def test_a_bounded_quantile_function_rules_out_the_rest():
    uniform = heads.Quantile(F, lambda p, own: own[..., 0] + 2 * p, 1).distribution(torch.ones(1))
    assert_close(uniform.log_prob(torch.tensor([0.5, 1.5, 2.9, 3.5])).exp(), [0, 0.5, 0.5, 0])


def test_losses_have_their_closed_forms():
    normal, y = torch.distributions.Normal(torch.ones(2), 2.0), torch.tensor([0.0, 4.5])
    z = (y.numpy() - 1) / 2
    exact = 2 * (z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - 1 / math.sqrt(math.pi))
    assert_close(heads.crps(normal, y), exact, 2e-3)
    assert_close(heads.energy_score(normal, y, 2000), exact, 0.08)
    assert_close(heads.pinball(normal, y, [0.5]), abs(y - 1) / 2)
    with pytest.raises(heads.Unable, match="energy_score"):
        heads.crps(heads.Poisson(F)(torch.ones(F)), y)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        *((name, {}) for name in ["Beta", "Gamma", "StudentT", "Weibull", "LogNormal", "Cauchy"]),
        *((name, {}) for name in ["Bernoulli", "Geometric", "NegativeBinomial", "VonMises"]),
        *(
            (name, {"length": 3})
            for name in ["Dirichlet", "MultivariateNormal", "OneHotCategorical"]
        ),
        ("Binomial", {"total_count": 7}),
    ],
)
def test_any_torch_family(family, options):
    head = heads.Direct(F, getattr(torch.distributions, family), **options)
    distribution = head(torch.randn(5, F))
    assert isinstance(distribution, getattr(torch.distributions, family))
    assert distribution.batch_shape == (5,)
    distribution.log_prob(distribution.sample()).sum().backward()
    assert head.linear.weight.grad.isfinite().all()


@pytest.mark.parametrize(
    "make",
    [
        lambda: heads.Independent(F, heads.Poisson(4), 4),
        lambda: heads.Markov(F, heads.GumbelCDF(4), 4, order=2),
        lambda: heads.Autoregressive(F, classes(4), 4),
        lambda: heads.HMM(heads.MultivariateNormal(F, 2), 3, 4),
    ],
)
def test_padding_is_ignored(make):
    head, h, lengths = make(), torch.randn(3, F), torch.tensor([4, 1, 2])
    y = head(h, lengths).sample().float()
    assert not y[1, 1:].any()
    junk = y.clone()
    junk[1, 1:], junk[2, 2:] = torch.nan, -100
    logs = head(h, lengths).log_prob(junk)
    assert_close(logs, head(h, lengths).log_prob(y))
    logs.sum().backward()
    assert all(p.grad.isfinite().all() for p in head.parameters())
    if y.ndim == 2:
        assert_close(logs[2], head(h).factors(y)[0].log_prob(y)[2, :2].sum())


def test_a_markov_head_forgets_beyond_its_order():
    distribution = heads.Markov(F, heads.Normal(8), 5, order=2)(torch.randn(F))
    means = distribution.factors(torch.tensor([[0.0, 1, 2, 3, 4], [9, 1, 2, 3, 4]]))[0].mean
    assert ((means[0] - means[1]).abs() > 1e-5).tolist() == [False, True, True, False, False]


def test_candidates_are_normalised_over_each_rows_own():
    head, h, candidates = heads.Candidates(F, 2), torch.randn(2, F), torch.randn(2, 5, 2)
    candidates[1, 2:] = torch.nan
    probs = head(h, candidates, [5, 2]).probs
    assert_close(probs[1], torch.cat([head(h[1], candidates[1, :2]).probs, torch.zeros(3)]))


def test_a_fields_conditionals_and_an_energys_estimate_agree_with_enumeration():
    head = heads.MarkovRandomField(F, 4)
    head.couplings.data.normal_()
    field, every = head(torch.randn(F)), torch.tensor(list(itertools.product([0, 1], repeat=4)))
    joint = field.unnormalised_log_prob(every).softmax(0).view(2, 2, 2, 2)
    found = field.conditional_log_prob(
        [1, 0, 1, 1], [True, False, False, True], [False, True, False, False]
    )
    assert_close(found.exp(), joint[1, 0, :, 1].sum() / joint[:, 0].sum())
    alone = [joint[1, 1, 1, 1] / joint.movedim(v, 0)[:, 1, 1, 1].sum() for v in range(4)]
    assert_close(field.log_pseudolikelihood([1, 1, 1, 1]).exp(), math.prod(alone))
    energy, line = heads.Energy(F, 1)(torch.randn(F)), torch.linspace(-15, 15, 3001)[:, None]
    assert_close(energy.estimate_log_prob(line).exp().sum() / 100, 1, 0.02)


@pytest.mark.parametrize("sharing", [{}, {"tied": True, "reweighted": True}])
def test_a_circuit_head_has_exact_marginals(sharing):
    structure = sw.structures.poon_domingos((2, 2), 2 - bool(sharing))
    head, h = heads.Circuit(F, structure, sw.leaves.Categorical(3), 3, **sharing), torch.randn(2, F)
    every = torch.tensor(list(itertools.product(range(3), repeat=4))).view(-1, 1, 2, 2)
    joint = head(h).log_prob(every).exp().view(3, 3, 3, 3, 2)
    y, observed = torch.tensor([[2, 0], [1, 1]]), torch.tensor([[True, False], [False, True]])
    assert_close(head(h).log_prob(y, observed).exp(), joint[2, :, :, 1].sum((0, 1)))
    posterior, exact = head(h).given(y, observed), joint[2, :, :, 1] / joint[2, :, :, 1].sum((0, 1))
    assert_close(posterior.log_prob(y).exp(), exact[0, 1])
    assert_close(posterior.mean[:, 0, 1], torch.arange(3.0) @ exact.sum(1))
    draws = posterior.sample((4000,))
    assert (draws[..., observed] == y[observed]).all()
    assert_close(draws.mean(0), posterior.mean, 0, 0.05)
    assert_close(draws.var(0), posterior.variance, 0, 0.05)


@pytest.mark.parametrize(
    "name",
    [
        "Normal",
        "Poisson",
        "Categorical",
        "Direct",
        "Mixture",
        "GumbelCDF",
        "GumbelQuantile",
        "SplineQuantile",
        "CDF",
    ],
)
def test_a_scalar_head_is_a_leaf(name, tmp_path):
    case = CASES[name]
    model = sw.Circuit(sw.structures.chain(2), case.make(), 2)
    x = torch.stack([case.truth(200), case.truth(200)], 1).float()
    x[::9, 1] = torch.nan
    losses = sw.fit(model, x, epochs=8).train
    assert losses[-1] < losses[0]
    line = torch.arange(case.values).float() if case.values else torch.linspace(-60, 60, 6001)
    posterior = model.given(x[:1], [True, False])
    masses = posterior.log_prob(torch.stack([line, line], 1)[:, None])[:, 0].exp()
    masses = masses.detach() * (line[1] - line[0])
    assert_close(masses.sum(), 1, 3e-3)
    assert_close(posterior.mean[0, 1], masses @ line, 5e-3, 5e-3)
    assert torch.cat([posterior.sample(), posterior.find_mode(1, 1)]).isfinite().all()
    if name == "CDF":
        with pytest.raises(ValueError, match="subclass"):
            model.save(tmp_path / "model")
    else:
        model.save(tmp_path / "model")
        assert torch.equal(sw.load(tmp_path / "model").log_prob(x), model.log_prob(x))


def test_flows_leave_torchs_checks_on():
    heads.Flow(F, 2)
    with pytest.raises(ValueError, match="scale"):
        torch.distributions.Normal(0.0, -1.0)


def every_kind():
    return torch.nn.ModuleDict({name: case.make() for name, case in CASES.items()})


def answers(modules):
    """Draws from a fixed seed would tie the file to torch's generator, so these are scores."""
    found = {}
    for name, head in modules.items():
        distribution = head(torch.linspace(-1, 1, F))
        if isinstance(head, heads.Generator):
            found[name] = head.network(torch.ones(F + head.noise)).sum().item()
        else:
            y = torch.ones(
                distribution.event_shape, dtype=torch.long if CASES[name].values else None
            )
            found[name] = log_density(distribution, y).item()
    return found


def test_released_weights_and_leaves_open_with_their_answers():
    folder = Path(__file__).with_name("models")
    expected = json.loads((folder / "heads.json").read_text())
    modules = heads.load(every_kind(), folder / "weights-1.safetensors")
    assert answers(modules) == pytest.approx(expected["heads"], rel=1e-4)
    model = sw.load(folder / "head-leaves-2.safetensors")
    assert model.log_prob(torch.ones(1, 5)).item() == pytest.approx(expected["leaves"], rel=1e-5)


@every_head
def test_no_rows_and_what_a_distribution_lacks(name):
    head = CASES[name].make()
    y = head(torch.zeros(2, F)).sample()
    assert head.score(head(torch.zeros(0, F)), y[:0]).shape == (0,)
    distribution = head(torch.zeros(2, F))
    assert heads.energy_score(distribution, y).isfinite().all()
    with contextlib.suppress(heads.Unable):
        assert distribution.mean.isfinite().all()


def test_a_tail_that_one_component_or_row_cannot_reach_leaves_gradients_finite():
    def cdf(y, own):
        return (-((own[..., 0] - y) / own[..., 1].exp()).exp()).exp()

    parameters = torch.tensor([0.0, 0, 0, 0, 8, -5], requires_grad=True)
    logs = sw.leaves.Mixture(sw.leaves.CDF(cdf, 2), 2).distribution(parameters).log_prob([0, -1e3])
    assert_close(logs[0], math.log(0.5) - 1)
    assert torch.autograd.grad(logs[0], parameters)[0].isfinite().all()
    for head in (heads.Mixture(heads.Normal(F), 2), heads.Mixture(heads.GumbelQuantile(F), 2)):
        head(torch.zeros(2, F)).log_prob(torch.tensor([-1e30, 0]))[1].backward()
        assert all(p.grad.isfinite().all() for p in head.parameters())
    weibull = sw.leaves.Direct("Weibull").distribution(torch.tensor([30.0, -3]))
    assert weibull.log_prob(2.0) == -torch.inf


def test_second_derivatives_pass_through_an_inversion():
    own, at = torch.randn(2, dtype=torch.float64, requires_grad=True), torch.tensor(0.7).double()
    quantile, cdf = (
        sw.leaves.Quantile(logistic_quantile, 2, True),
        sw.leaves.CDF(logistic_log_cdf, 2, True),
    )
    assert torch.autograd.gradgradcheck(lambda p: quantile.distribution(p).log_prob(at), own)
    assert torch.autograd.gradgradcheck(lambda p: cdf.distribution(p).icdf(at), own)


def test_quantiles_entropy_and_ends():
    mixture = heads.Mixture(heads.Normal(F), 3)(torch.randn(4, F))
    assert_close(mixture.cdf(mixture.icdf(0.8)), torch.full([4], 0.8), 1e-4)
    exponential = sw.leaves.Quantile(lambda p, own: -own[..., 0] * (-p).log1p(), 1)
    distribution = exponential.distribution(torch.tensor([2.0]))
    assert_close(distribution.log_prob([0, 3]), stats.expon(scale=2).logpdf([0, 3]))
    assert_close(distribution.entropy(), stats.expon(scale=2).entropy(), 1e-4)
    assert heads.GumbelCDF(F)(torch.zeros(F)).icdf(1.0) == torch.inf


def test_heads_combine():
    h, lengths = torch.randn(2, F), [3, 1]
    labels = heads.Independent(F, heads.Direct(4, "Bernoulli"), 3)
    mixed = heads.Mixture(labels, 2)(h, lengths)
    every = torch.tensor(list(itertools.product([0, 1], repeat=3)))[:, None]
    assert_close(mixed.log_prob(every).exp().sum(0), [1, 4])  # padding is ignored
    emission = heads.Mixture(heads.GumbelCDF(F), 2)(h)
    model = heads.HiddenMarkov(torch.zeros(2), np.zeros((2, 2), np.float32), emission, 3, lengths)
    assert model.log_prob(model.sample((5,))).shape == (5, 2)
    for bad, cause in [(heads.CRF(F, 2), "one vector"), (heads.Normal(F, "crps"), "likelihood")]:
        with pytest.raises((TypeError, ValueError), match=cause):
            heads.Mixture(bad, 2)
