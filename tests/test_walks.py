"""Both back ends against the naive reference: values and gradients."""

import copy
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import reference
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import EVERY, LOGISTIC, SHARING, STRUCTURES, assert_close, small_model

import sumwise as sw
from sumwise.circuit.engine import Engine


def gradients(model, values, slopes):
    found = torch.autograd.grad(
        values,
        list(model.parameters()),
        slopes.to(values),
        allow_unused=True,
        materialize_grads=True,
    )
    return torch.cat([gradient.flatten() for gradient in found])


@pytest.mark.parametrize("path", ["fused", "float64", "log space"])
@given(
    structure=st.sampled_from(list(STRUCTURES)),
    layer=st.sampled_from(["tucker", "cp"]),
    leaves=st.sampled_from(
        [EVERY, LOGISTIC, [sw.leaves.Categorical(5)], [sw.leaves.Categorical(43)]]
    ),
    units=st.sampled_from([1, 2, 5, 8, 13, 16, 35, (3, 19, 2), (17, 4), (2, 5, 9, 1)]),
    sharing=st.sampled_from(list(SHARING.values())),
    rows=st.sampled_from([1, 7, 8, 17, 33, 49, 100]),
    spread=st.sampled_from([1, 4, 40]),
    hiding=st.sampled_from(["nothing", "a patch", "by row"]),
    seed=st.integers(0, 1000),
)
@settings(max_examples=150)
def test_values_and_gradients(
    path, structure, layer, leaves, units, sharing, rows, spread, hiding, seed
):
    model = small_model(
        structure, layer, leaves, units, spread, seed, exact_zeros=path == "log space", **sharing
    )
    x = model.sample(rows)
    model = model.double() if path == "float64" else model
    observed = torch.rand(x.shape) < 0.8
    actual, expected = model.log_prob(x, observed), reference.log_prob(model, x, observed)
    if hiding != "nothing":
        kept = torch.rand(x.shape if hiding == "by row" else x.shape[1:]) < 0.5
        holed = torch.where(observed, x, torch.nan)
        actual = model.given(holed, kept).log_prob(holed)
        expected = expected - reference.log_prob(model, x, observed & kept)
    assert_close(actual, expected, atol=1e-11 if path == "float64" else 5e-6)
    slopes = torch.randn(rows) / rows
    assert_close(gradients(model, actual, slopes), gradients(model, expected, slopes), 1e-4, 1e-5)


@pytest.mark.parametrize("layer", ["tucker", "cp"])
def test_threads_change_no_bit(layer):
    model = sw.Circuit(
        sw.structures.poon_domingos((6, 6), (3, 1)), sw.leaves.Categorical(9), 16, layer
    )
    x, kept, results = model.sample(70), torch.rand(6, 6) < 0.7, []
    threads = torch.get_num_threads()
    for count in (1, 2):
        torch.set_num_threads(count)
        values = model.given(x, kept).log_prob(x)
        results.append(torch.cat([values, gradients(model, values, torch.ones(70))]))
        assert torch.get_num_threads() == count
    torch.set_num_threads(threads)
    assert torch.equal(*results)
    assert_close(values, reference.log_prob(model, x) - reference.log_prob(model, x, kept))


def test_queries_from_several_threads_agree_with_serial_ones():
    model = sw.Circuit(sw.structures.quad_graph((6, 6)), sw.leaves.Categorical(4), 16)
    batches = [model.sample(rows) for rows in range(20, 60, 3)]

    def ask(x):
        return torch.cat([model.log_prob(x), model.given(x, x > 1).mean.flatten()])

    with ThreadPoolExecutor(4) as pool:
        for answer, x in zip(list(pool.map(ask, batches)), batches, strict=True):
            assert_close(answer, ask(x))


def test_backward_is_right_after_other_walks_and_twice():
    model = small_model("quad-graph", leaves=EVERY)
    x, ones = model.sample(9), torch.ones(9)
    values = model.log_prob(x)
    model.log_prob(model.sample(30))
    values.sum().backward(retain_graph=True)
    values.sum().backward()
    found = torch.cat([parameter.grad.flatten() for parameter in model.parameters()])
    assert_close(found, 2 * gradients(model, reference.log_prob(model, x), ones), 1e-4, 1e-5)


def test_gradient_by_the_data():
    model = small_model("random", leaves=[sw.leaves.Gaussian()]).requires_grad_(False)
    x = model.sample(5).requires_grad_()
    (actual,) = torch.autograd.grad(model.log_prob(x).sum(), x)
    assert_close(actual, torch.autograd.grad(reference.log_prob(model, x).sum(), x)[0], 1e-4)


def test_splitting_into_chunks_changes_no_answer(monkeypatch):
    model = small_model("poon-domingos", leaves=EVERY)
    x = model.sample(23)
    observed = torch.rand(x.shape) < 0.5

    def answers():
        posterior, trained = model.given(x, observed), copy.deepcopy(model)
        values = posterior.log_prob(x)
        sw.fit(trained, x, epochs=2, optimizer=sw.EM(0.5), seed=0)
        assert torch.equal(posterior.sample((3,))[:, observed], x[observed].expand(3, -1))
        slopes = gradients(model, values, torch.ones(23))
        return values, slopes, posterior.mean, posterior.marginals().variance, trained.log_prob(x)

    whole = answers()
    chunks = Engine.chunks
    monkeypatch.setattr(
        Engine, "chunks", lambda self, *sizes, **_: chunks(self, *sizes[:3], room=10_000)
    )
    assert len(list(model.engine.chunks(23, 1, True))) > 3
    for split, expected in zip(answers(), whole, strict=True):
        assert_close(split, expected, 1e-4, 1e-5)


def test_inference_mode_leaves_later_training_working():
    model = small_model("chain")
    x = model.sample(3000)
    with torch.inference_mode():
        before = model.log_prob(x).mean().item()
        assert model.given(x, x > 0).mean.shape == x.shape
    model.log_prob(x).mean().backward()
    torch.optim.SGD(model.parameters(), 0.1, maximize=True).step()
    assert model.log_prob(x).mean() > before


def test_kernels_that_different_processes_compiled_work_together(tmp_path):
    def run(*lines):
        script = "; ".join(["from sumwise.kernels.cpu.launch import compiled", *lines])
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        return subprocess.check_output([sys.executable, "-c", script], env=environment)

    run("compiled('upward')")
    run("compiled('downward')")
    printed = run(
        "import sumwise as sw",
        "model = sw.Circuit(sw.structures.chain(2), sw.leaves.Categorical(3), 2)",
        "print(model.given([[0, 0]], False).marginals().probs.sum().item())",
    )
    assert float(printed) == pytest.approx(2)
