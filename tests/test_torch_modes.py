"""Under what torch lets a user switch on: compiling, autocast, a default device, create_graph."""

import pytest
import reference
import torch
from reference import assert_close, small_model
from torch import nn
from torch.autograd import forward_ad

import sumwise as sw
from sumwise import heads


def circuit_head():
    return heads.Circuit(4, sw.structures.chain(3), sw.leaves.Gaussian(), 3)


@pytest.mark.parametrize("kind", ["circuit", "head", "crf"])
def test_a_compiled_model_gives_the_eager_answers_on_every_call(monkeypatch, kind):
    # Compiling turns off the checks of every distribution, which later tests need.
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", True)
    h = torch.randn(5, 3, 4)
    if kind == "circuit":
        model = sw.Circuit(sw.structures.chain(3), sw.leaves.Gaussian(), 4)
        ask, draw = model.log_prob, lambda: model.sample(5)
    else:
        model, h = (circuit_head(), h[:, 0]) if kind == "head" else (heads.CRF(4, 3), h)
        ask, draw = lambda y: model(h).log_prob(y), lambda: model(h).sample()
    compiled, parameters = torch.compile(ask, backend="aot_eager"), list(model.parameters())
    for _ in range(3):
        y = draw()
        ours, eager = compiled(y), ask(y)
        torch.testing.assert_close(ours, eager)
        slopes = [torch.autograd.grad(logs.sum(), parameters) for logs in (ours, eager)]
        torch.testing.assert_close(*slopes)


@pytest.mark.parametrize("kind", ["circuit", "head"])
def test_a_second_derivative_is_refused_and_not_zero(kind):
    if kind == "circuit":
        log_prob = sw.Circuit(sw.structures.chain(3), sw.leaves.Gaussian(), 4).log_prob
    else:
        log_prob = circuit_head()(torch.randn(1, 4)).log_prob
    x = torch.randn(1, 3, requires_grad=True)
    (first,) = torch.autograd.grad(log_prob(x).sum(), x, create_graph=True)
    torch.testing.assert_close(
        first, torch.autograd.grad(log_prob(x).sum(), x, retain_graph=True)[0]
    )
    with pytest.raises(RuntimeError, match="no second derivatives"):
        torch.autograd.functional.hessian(lambda x: log_prob(x).sum(), x)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_changes_no_answer_of_the_portable_walk(monkeypatch, dtype):
    monkeypatch.setattr("sumwise.kernels._is_fused", lambda *_: False)
    model = small_model("random", "cp", [sw.leaves.Gaussian()])
    x = 3 * model.sample(6)
    plain = torch.autograd.grad(model.log_prob(x).sum(), model.sums)
    with torch.autocast("cpu", dtype):
        logs = model.log_prob(x)
        torch.testing.assert_close(torch.autograd.grad(logs.sum(), model.sums), plain)
    assert_close(logs, reference.log_prob(model, x))


@pytest.mark.parametrize(
    ("make", "y"),
    [
        (lambda: heads.Direct(4, "Binomial", total_count=500), [301.0]),
        (lambda: heads.Poisson(4), [1001.0]),
        (lambda: heads.Mixture(heads.Direct(4, "Laplace"), 2), [1001.0]),
        (lambda: heads.MultivariateNormal(4, 2), [[1001.0, 0.1234]]),
        (circuit_head, [[1001.0, 2.0, 0.1234]]),
    ],
)
def test_autocast_rounds_no_target(make, y):
    head, h, y = make(), torch.randn(1, 4).bfloat16(), torch.tensor(y)
    with torch.autocast("cpu", torch.bfloat16):
        logs = head(h).log_prob(y)
    torch.testing.assert_close(logs, head(h.float()).log_prob(y))


def test_a_network_trains_under_its_users_default_device():
    class Encoder(nn.Linear):
        def forward(self, x):
            seen.add(torch.arange(1).device.type)
            return super().forward(x)

    seen, model = set(), heads.Network(Encoder(2, 4), heads.Normal(4))
    data = torch.randn(8, 2), torch.randn(8)
    torch.set_default_device("meta")
    try:
        history = sw.fit(model, data, epochs=2, seed=0)
    finally:
        torch.set_default_device(None)
    assert seen == {"meta"}
    assert history.steps == 2


def test_forward_mode_is_refused_and_not_zero():
    model = sw.Circuit(sw.structures.chain(3), sw.leaves.Gaussian(), 4).requires_grad_(False)
    with forward_ad.dual_level(), pytest.raises(NotImplementedError):
        model.log_prob(forward_ad.make_dual(torch.zeros(1, 3), torch.ones(1, 3)))
