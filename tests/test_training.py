import copy
import os
import signal
from dataclasses import dataclass

import numpy as np
import pytest
import reference
import torch
from reference import EVERY, STRUCTURES, Laplace, assert_close, small_model
from scipy import stats

import sumwise as sw
from sumwise.training import checkpoint

OBJECTIVES = [
    sw.objectives.MaximumLikelihood(),
    sw.objectives.Conditional(sw.patches.Uniform(2)),
    sw.objectives.Conditional(sw.patches.Grid(1, keep=0.5)),
    sw.objectives.Conditional(sw.patches.Bisection(4)),
    sw.objectives.Composite([([0, 1], [2]), ([3], []), ([2, 4, 5], [0, 1, 3])], [1, 2, 0.5]),
    sw.objectives.Pseudolikelihood(),
]
layers = pytest.mark.parametrize("layer", ["tucker", "cp"])


def data(structure="quad-graph", rows=200, holes=0.0):
    x = small_model(structure, leaves=EVERY, spread=4, seed=6).sample(rows).float()
    return x.masked_fill(torch.rand(x.shape) < holes, torch.nan)


def same_weights(a, b):
    return all(map(torch.equal, a.parameters(), b.parameters()))


@layers
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("objective", [OBJECTIVES[0], sw.objectives.Composite([([0, 1], [2, 4])])])
def test_fit_gives_the_model_of_a_plain_torch_loop(layer, dtype, objective):
    # `fit` measures a Gaussian mean's steps in deviations, which torch's Adam does not.
    leaves = [Laplace() if leaf == sw.leaves.Gaussian() else leaf for leaf in EVERY]
    x, fused = data(holes=0.1), small_model("quad-graph", layer, leaves, units=5).to(dtype)
    plain = copy.deepcopy(fused)
    sw.fit(
        fused,
        x,
        epochs=8,
        batch_size=None,
        optimizer=sw.Adam(0.05, weight_decay=0.1, eps=1e-4),
        objective=objective,
    )
    groups = [
        {"params": [plain.root, plain.sums, *plain.mixing]},
        {"params": plain.leaf_parameters, "weight_decay": 0},
    ]
    adam = torch.optim.AdamW(groups, 0.05, weight_decay=0.1, eps=1e-4)
    for _ in range(8):
        adam.zero_grad()
        (-objective(plain, x).mean()).backward()
        adam.step()
    for ours, theirs in zip(fused.parameters(), plain.parameters(), strict=True):
        assert_close(ours, theirs, 1e-3, 2e-4)


@layers
@pytest.mark.parametrize("holes", [0.0, 0.3])
@pytest.mark.parametrize("structure", STRUCTURES)
def test_full_batch_em_never_lowers_the_likelihood(structure, layer, holes):
    model, x = small_model(structure, layer, EVERY), data(structure, holes=holes)
    losses = np.array(sw.fit(model, x, epochs=20, batch_size=None, optimizer=sw.EM(1.0)).train)
    assert (np.diff(losses) < 2e-6).all()
    assert losses[-1] < losses[0]


@layers
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("optimizer", [sw.EM(0.3), sw.FlowEM(0.4, prior=1e-2)], ids=str)
def test_em_steps_follow_their_formulas(layer, dtype, optimizer):
    model = small_model("poon-domingos", layer, [sw.leaves.Categorical(3)]).to(dtype)
    x, expected = model.sample(30).flip(1), copy.deepcopy(model).double()
    sw.fit(model, x, epochs=3, optimizer=optimizer)

    def flows(rows, weights):
        """Edge flows are derivatives by the log-weights, taken as free numbers."""
        logs = [stack.detach().log_softmax(-1).requires_grad_() for stack in expected.engine.stacks]
        twin = copy.copy(expected)
        vars(twin).update(root=logs[0], sums=logs[1], mixing=logs[2:-1], leaf_parameters=logs[-1:])
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(reference, "log_weights", lambda _, logits: logits)
            values = reference.log_prob(twin, rows)
        return torch.autograd.grad(values @ weights(values.detach()), logs)

    batches = []
    for step in range(3):
        batches.append(flows(x, lambda values: torch.full_like(values, 1 / 30)))
        expectations = flows(reference.every_row(model), torch.exp)
        ages = 0.9 ** np.arange(step, -1, -1)
        for place, logits in enumerate(expected.engine.stacks):
            arrived = used = batches[-1][place]
            prior = 0.0
            if isinstance(optimizer, sw.FlowEM):
                arrived = (
                    sum(age * past[place] for age, past in zip(ages, batches, strict=True))
                    / ages.sum()
                )
                used, prior = expectations[place], optimizer.prior / logits.shape[-1]
            kept = (1 - optimizer.lr) * used.sum(-1, keepdim=True) * logits.data.softmax(-1)
            logits.data = (kept + optimizer.lr * arrived + prior).log()
    for ours, theirs in zip(model.parameters(), expected.parameters(), strict=True):
        assert_close(ours.softmax(-1), theirs.softmax(-1), 1e-4)


def test_one_em_step_of_one_unit_is_scipys_fit():
    x = np.random.default_rng(0).gamma(2.5, 3.0, (500, 3)).round(3)
    x[:, 2] = x[:, 2].round()
    leaves = [sw.leaves.Gamma(), sw.leaves.Gaussian(), sw.leaves.Poisson()]
    model = sw.Circuit(sw.structures.chain(3), leaves, 1)
    sw.fit(model, x, epochs=1, batch_size=None, optimizer=sw.EM(1.0))
    gamma = stats.gamma.logpdf(x[:, 0], *stats.gamma.fit(x[:, 0], floc=0))
    rest = stats.norm.logpdf(x[:, 1], *stats.norm.fit(x[:, 1])) + stats.poisson.logpmf(
        x[:, 2], x[:, 2].mean()
    )
    assert_close(model.log_prob(x), gamma + rest)


@pytest.mark.parametrize("optimizer", [sw.Adam(0.5), sw.EM(1.0), sw.FlowEM()], ids=str)
def test_constant_and_empty_columns_and_starved_units_give_no_nan(optimizer):
    model = small_model("quad-graph", leaves=EVERY, units=8, spread=60)
    for x in (torch.ones(40, 2, 3), data(rows=40).index_fill(2, torch.tensor(0), torch.nan)):
        sw.fit(model, x, epochs=15, batch_size=7, optimizer=optimizer)
        assert all(parameter.isfinite().all() for parameter in model.parameters())
        assert model.log_prob(data()).isfinite().all()


def test_centring_lets_em_find_far_clusters():
    x = 5000 + 300 * torch.randint(2, (400, 1)) + 10 * torch.randn(400, 4)
    model = sw.Circuit(sw.structures.chain(4), sw.leaves.Gaussian(), 6).centre_on(x)
    sw.fit(model, x, epochs=30, optimizer="flow-em")
    assert sw.score(model, x).nll < 4 * stats.norm(0, 10).entropy() + np.log(2) + 0.2


@pytest.mark.parametrize("objective", OBJECTIVES, ids=lambda objective: str(objective)[:40])
def test_each_objective_learns_and_a_seed_repeats_it(objective):
    x, start = data(holes=0.1), small_model("quad-graph", leaves=EVERY)
    models = [copy.deepcopy(start) for _ in range(3)]
    for model, seed in zip(models, (1, 1, 2), strict=True):
        sw.fit(model, x, epochs=10, batch_size=32, objective=objective, seed=seed)
    assert sw.score(models[0], x).nll < sw.score(start, x).nll - 0.5
    assert same_weights(*models[:2])
    assert not same_weights(*models[1:])


@pytest.mark.parametrize("objective", OBJECTIVES[4:], ids=["composite", "pseudolikelihood"])
def test_composite_sums_and_their_draws(objective):
    model, x = small_model("quad-graph", leaves=EVERY), data(rows=5)
    others = [([v], [w for w in range(6) if w != v]) for v in range(6)]
    pairs, weights = getattr(objective, "pairs", others), getattr(objective, "weights", [1] * 6)

    def marginal(variables):
        return reference.log_prob(
            model, x, torch.isin(torch.arange(6), torch.tensor(variables)).view(2, 3)
        )

    exact = sum(
        w * (marginal([*a, *b]) - marginal([*b])) for (a, b), w in zip(pairs, weights, strict=True)
    )
    assert_close(objective.exact(model, x), exact)
    draws = torch.stack([objective(model, x).detach() for _ in range(400)])
    assert ((draws.mean(0) - exact).abs() < 4 * draws.std(0) / 20).all()


def test_a_conditional_is_the_patch_given_the_rest():
    model, x = small_model("quad-graph", leaves=EVERY), data(rows=5)
    patch = sw.patches.Uniform(2).sample((2, 3), torch.Generator().manual_seed(3))
    actual = OBJECTIVES[1](model, x, generator=torch.Generator().manual_seed(3))
    assert_close(actual, reference.log_prob(model, x) - reference.log_prob(model, x, ~patch))


def test_early_stopping_keeps_the_best_epoch():
    model, (x, valid) = (
        small_model("quad-graph", leaves=EVERY, units=8),
        data(rows=112).split([12, 100]),
    )
    history = sw.fit(model, x, valid=valid, epochs=500, patience=3, optimizer=sw.Adam(0.2))
    assert history.stopped == "patience"
    assert history.best_epoch == np.argmin(history.valid) + 1 == len(history.valid) - 3
    assert sw.score(model, valid).nll == pytest.approx(min(history.valid))


def test_the_time_budget_ends_a_run_with_no_epochs():
    history = sw.fit(small_model("quad-graph", leaves=EVERY), data(), minutes=1e-9, batch_size=10)
    assert (history.stopped, history.steps, len(history.train)) == ("time", 1, 1)


def test_frozen_parameters_stay():
    model = small_model("quad-graph", leaves=EVERY)
    model.sums.requires_grad_(False)
    model.leaf_parameters[3].requires_grad_(False)
    before = copy.deepcopy(model)
    sw.fit(model, data(), epochs=1)
    for now, then in zip(model.parameters(), before.parameters(), strict=True):
        assert torch.equal(now, then) != now.requires_grad


@dataclass(frozen=True)
class Stopping(sw.objectives.Objective):
    """Pseudolikelihood, until the alarm goes off."""

    def draw(self, shape, rows, generator):
        next(self.alarm)()
        return OBJECTIVES[5].draw(shape, rows, generator)


def alarm_after(draws, action):
    Stopping.alarm = iter([lambda: None] * draws + [action] + [lambda: None] * 1000)


def crash():
    raise SystemError("killed")


@pytest.mark.parametrize("draws", [4, 8, 19])
@pytest.mark.parametrize("how", ["ctrl-c", "crash"])
def test_a_resumed_run_ends_exactly_where_an_unbroken_one_does(tmp_path, monkeypatch, draws, how):
    monkeypatch.setattr(checkpoint, "WORK_PER_SAVE", 0)
    monkeypatch.setattr(checkpoint, "LEAST_INTERVAL", 0 if how == "crash" else 1000)
    x, path = data(), tmp_path / "model"
    options = {
        "valid": data(rows=30),
        "epochs": 4,
        "batch_size": 32,
        "seed": 5,
        "objective": Stopping(),
        "optimizer": sw.Adam(anneal=True),
    }
    whole, broken, resumed = (small_model("quad-graph", leaves=EVERY) for _ in range(3))
    alarm_after(1000, crash)
    expected = sw.fit(whole, x, **options)
    if how == "crash":
        alarm_after(draws, crash)
        with pytest.raises(SystemError):
            sw.fit(broken, x, save_to=path, **options)
    else:
        alarm_after(draws, lambda: os.kill(os.getpid(), signal.SIGINT))
        assert sw.fit(broken, x, save_to=path, **options).stopped == "interrupt"
        assert same_weights(sw.load(path), broken)
    with pytest.raises(ValueError, match="differs in its data"):
        sw.fit(resumed, x[1:], save_to=path, resume=True, **options)
    alarm_after(30 - draws, crash)  # starting again would not finish in time
    history = sw.fit(resumed, x, save_to=path, resume=True, **options)
    assert (history.train, history.valid) == (expected.train, expected.valid)
    assert same_weights(sw.load(path), whole)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"optimizer": "em", "objective": OBJECTIVES[1]}, "EM maximises the likelihood only"),
        ({"optimizer": "sgd"}, "optimizer must be"),
        ({"objective": sw.objectives.Composite([([9], [])])}, "variable 9"),
        ({"batch_size": 0}, "batch_size"),
        ({"minutes": -1}, "minutes"),
        ({"resume": True}, "save_to"),
        ({"valid": np.zeros((0, 2, 3))}, "valid has no rows"),
        ({"valid": np.zeros((4, 6))}, "valid has shape"),
    ],
)
def test_bad_settings_are_refused_before_any_step(options, message):
    model, untouched = (small_model("quad-graph", leaves=EVERY) for _ in range(2))
    with pytest.raises(ValueError, match=message):
        sw.fit(model, data(), **options)
    assert same_weights(model, untouched)


@pytest.mark.parametrize("scale", [1e-4, 0.05, 1, 1000])
@pytest.mark.parametrize("shift", [0, 30])
def test_default_training_of_gaussians_works_at_any_scale(scale, shift):
    x = scale * (shift + 6 * torch.randint(2, (600, 1)) + torch.randn(600, 4))
    model = sw.Circuit(sw.structures.chain(4), sw.leaves.Gaussian(scale / 100), 4, "cp")
    sw.fit(model, x)
    assert sw.score(model, x).nll < 4 * stats.norm(0, scale).entropy() + np.log(2) + 0.2


@pytest.mark.parametrize("number", [np.float32, torch.tensor])
@pytest.mark.parametrize("optimizer", [sw.Adam, sw.EM, sw.FlowEM])
def test_a_rate_may_be_any_kind_of_number(optimizer, number):
    x, models = data(), [small_model("quad-graph", leaves=EVERY) for _ in range(2)]
    for model, lr in zip(models, (0.25, number(0.25)), strict=True):
        sw.fit(model, x, epochs=1, optimizer=optimizer(lr), seed=0)
    assert same_weights(*models)


def test_resuming_never_replaces_a_finished_model_by_a_lesser_one(tmp_path):
    x, path = data(), tmp_path / "model"

    def run(rows=x, **options):
        model = small_model("quad-graph", leaves=EVERY)
        return model, sw.fit(model, rows, seed=0, save_to=path, resume=True, **options)

    (first, history), written = run(epochs=3), path.stat().st_ino
    again, repeated = run(epochs=3)
    assert same_weights(first, again)
    assert repeated == history
    for options in ({"epochs": 2}, {"minutes": 0.001}, {"epochs": 3, "rows": x[1:]}):
        with pytest.raises(ValueError, match="from another run"):
            run(**options)
    assert path.stat().st_ino == written
    assert run(epochs=4)[1].train[:3] == history.train


def test_a_diverged_model_is_not_saved(tmp_path):
    model = sw.Circuit(sw.structures.chain(1), sw.leaves.Poisson(), 1)
    model.leaf_parameters[0].data.zero_()
    with pytest.raises(ValueError, match="diverged"):
        sw.fit(model, [[2]], epochs=1, optimizer=sw.Adam(1000), save_to=tmp_path / "m")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "leaf",
    [
        sw.leaves.Gaussian(0.5),
        sw.leaves.Binomial(7),
        sw.leaves.Poisson(),
        sw.leaves.Gamma(),
        sw.leaves.GumbelCDF(3),
        sw.leaves.Mixture(sw.leaves.Direct("Laplace"), 2),
        sw.leaves.Mixture(sw.leaves.Gaussian(), 3),
        sw.leaves.Mixture(sw.leaves.Categorical(4), 2),
        sw.leaves.Mixture(sw.leaves.Mixture(sw.leaves.Poisson(), 2), 3),
    ],
)
def test_a_leafs_fast_formulas_are_its_distributions(leaf):
    parameters = torch.randn(4, 3, leaf.size, dtype=torch.float64, requires_grad=True)
    x = leaf.distribution(parameters[:, 0]).sample([5]).T.double()
    flows = torch.randn(4, 3, 5, dtype=torch.float64)
    logs = leaf.distribution(parameters[:, :, None]).log_prob(x[:, None])
    torch.testing.assert_close(leaf.log_prob(parameters, x), logs)
    (expected,) = torch.autograd.grad(logs, parameters, flows)
    torch.testing.assert_close(leaf.slopes(parameters.detach(), x, flows), expected)
    assert leaf.log_prob(parameters, x[:, :0]).shape == (4, 3, 0)


def test_a_subclass_does_not_inherit_slopes_that_do_not_fit_it():
    class Softer(sw.leaves.Gaussian):
        def moments(self, parameters):
            return parameters[..., 0], torch.nn.functional.softplus(parameters[..., 1])

    parameters, x = torch.tensor([[[0.0, 3.0]]], requires_grad=True), torch.tensor([[4.0]])
    (expected,) = torch.autograd.grad(Softer().log_prob(parameters, x).sum(), parameters)
    torch.testing.assert_close(Softer().slopes(parameters, x, torch.ones(1, 1, 1)), expected)


def test_a_leaf_suits_the_rows_that_a_survey_passes_over(monkeypatch):
    rows = np.ones((9, 2), np.int8)
    rows[1, 0] = 7
    monkeypatch.setattr(sw.data.Dataset, "surveyed", rows[::2])
    assert sw.presets.leaf_for(sw.data.Dataset(rows)) == sw.leaves.Categorical(8)
