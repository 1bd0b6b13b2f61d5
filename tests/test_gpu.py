"""The Triton kernels against the reference, on a card or in the interpreter."""

import copy
import json
import os
import subprocess
import sys
from pathlib import Path

import card
import pytest
import reference
import torch
from card import DEVICE
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import EVERY, LOGISTIC, SHARING, STRUCTURES, assert_close, small_model
from scipy import stats
from test_walks import gradients

import sumwise as sw
from sumwise.training import circuits, graphs

pytest.importorskip("triton")
pytestmark = [
    pytest.mark.skipif(torch.cuda.is_available() and not card.HAS_CARD, reason="an old card"),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),  # the interpreter's, from masked lanes
]
TABLE = [sw.leaves.Categorical(3)]
layers = pytest.mark.parametrize("layer", ["tucker", "cp"])


@pytest.fixture(autouse=True, scope="module")
def _triton():
    with pytest.MonkeyPatch.context() as patch:
        card.use_triton(patch)
        yield


def pair(*arguments, **options):
    """A model on the kernels, and its float64 twin on torch operations."""
    model = small_model(*arguments, **options)
    twin = copy.deepcopy(model).double()
    assert model.to(DEVICE).engine.back_end.name == "Triton kernels"
    assert twin.engine.back_end.name == "torch operations"
    return model, twin


def check_values_and_gradients(model, twin, rows, hiding):
    x = twin.sample(rows)
    observed = torch.rand(x.shape) < 0.8
    expected = reference.log_prob(twin, x, observed)
    if hiding == "nothing":
        actual = model.log_prob(x, observed)
    else:
        kept = torch.rand(x.shape if hiding == "by row" else x.shape[1:]) < 0.5
        holed = torch.where(observed, x.double(), torch.nan)
        actual = model.given(holed, kept).log_prob(holed)
        expected = expected - reference.log_prob(twin, x, observed & kept)
    assert_close(actual.cpu(), expected, atol=5e-6)
    slopes = torch.randn(rows) / rows
    assert_close(
        gradients(model, actual, slopes).cpu(), gradients(twin, expected, slopes), 1e-4, 1e-5
    )


@given(
    structure=st.sampled_from([name for name in STRUCTURES if name != "poon-domingos"]),
    layer=st.sampled_from(["tucker", "cp"]),
    leaves=st.sampled_from([EVERY, LOGISTIC, TABLE, [sw.leaves.Categorical(43)]]),
    units=st.sampled_from([1, 2, 3, (3, 5, 2), (2, 4, 3, 1)]),
    sharing=st.sampled_from(list(SHARING.values())),
    rows=st.sampled_from([1, 7, 33]),
    spread=st.sampled_from([1, 4, 40]),
    hiding=st.sampled_from(["nothing", "a patch", "a patch", "by row"]),
    seed=st.integers(0, 1000),
)
@settings(max_examples=20)
def test_values_and_gradients(structure, layer, leaves, units, sharing, rows, spread, hiding, seed):
    check_values_and_gradients(
        *pair(structure, layer, leaves, units, spread, seed, **sharing), rows, hiding
    )


@pytest.mark.parametrize(
    ("layer", "units", "sharing"), [("cp", (40, 70), "reweighted"), ("tucker", (2, 35, 33), "none")]
)
def test_several_tiles_of_rows_units_and_inputs(layer, units, sharing):
    models = pair("three", layer, [sw.leaves.Categorical(37)], units, **SHARING[sharing])
    check_values_and_gradients(*models, 131, "by row")


@layers
def test_far_outliers_and_ruled_out_rows(layer):
    model, twin = pair("own", layer, [sw.leaves.Gaussian()])
    x = torch.tensor([[0.0, 1, 2, 3], [1e3, -4e3, 0, 1], [1e12, 0, 0, 0]])
    assert_close(model.log_prob(x).cpu(), reference.log_prob(twin, x))
    observed = torch.tensor([True, True, False, False])
    assert_close(model.given(x[:2], observed).mean.cpu(), twin.given(x[:2], observed).mean, 1e-4)
    model, _ = pair("own", layer, [sw.leaves.Poisson()])
    model.leaf_parameters[0].data.fill_(-torch.inf)
    assert model.log_prob([[1, 0, 0, 0], [0, 0, 0, 0]]).isneginf().tolist() == [True, False]


@pytest.mark.parametrize("parameter", ["sums", "mixing.0"])
def test_nan_is_an_error(parameter):
    model, _ = pair("own", "cp", TABLE)
    model.get_parameter(parameter).data[-1, :, 0] = torch.nan
    for query in (
        lambda: model.log_prob([[0, 1, 2, 0]]),
        lambda: model.sample(1000 if card.HAS_CARD else 4),
    ):
        with pytest.raises(ValueError, match="NaN"):
            query()


@pytest.mark.parametrize(
    ("layer", "leaves", "sharing", "optimizer"),
    [
        ("tucker", TABLE, "none", sw.Adam(0.1, weight_decay=0.1, eps=1e-3)),
        ("cp", EVERY, "none", sw.Adam(0.1, eps=1e-3)),
        ("cp", LOGISTIC, "reweighted", sw.Adam(0.1, eps=1e-3)),
        ("tucker", TABLE, "none", sw.EM(0.4)),
        ("cp", TABLE, "none", sw.FlowEM(0.4, prior=1e-2)),
        ("cp", TABLE, "tied", sw.FlowEM(0.4)),
    ],
)
def test_steps_agree_with_torch_operations(layer, leaves, sharing, optimizer, monkeypatch):
    from sumwise.kernels.gpu.walk import CoarseGpuWalk

    monkeypatch.setattr(CoarseGpuWalk, "is_coarse", False)
    models = pair("own", layer, leaves, **SHARING[sharing])
    x = small_model("own", layer, leaves, spread=4).double().sample(20).double()
    x[::3, 1] = torch.nan
    histories = [sw.fit(m, x, epochs=3, optimizer=optimizer, seed=0) for m in models]
    assert_close(*(history.train for history in histories), 1e-4)
    for ours, theirs in zip(*(model.parameters() for model in models), strict=True):
        assert_close(ours.log_softmax(-1).cpu(), theirs.log_softmax(-1), 1e-3, 1e-3)


@layers
def test_steps_in_bfloat16_round_to_nearest(layer):
    model, twin = pair("three", layer, TABLE, 8)
    x = twin.sample(150)
    exact = sw.score(twin, x).nll
    losses = [
        sw.fit(m, x, epochs=2, batch_size=None, optimizer=sw.EM(0.5)).train for m in (model, twin)
    ]
    assert 1e-6 < abs(losses[0][0] - exact) < 3e-3
    assert_close(*losses, 1e-3)
    assert_close(model.sums.softmax(-1).cpu(), twin.sums.softmax(-1), 2e-2)


@layers
def test_marginals_and_greedy_decoding(layer):
    model, twin = pair("own", layer, TABLE, (3, 4), spread=3, tied=True, reweighted=True)
    x = twin.sample(5)
    observed = torch.rand(x.shape) < 0.5
    ours, theirs = model.given(x, observed), twin.given(x, observed)
    assert_close(ours.marginals().probs.cpu(), theirs.marginals().probs)
    assert torch.equal(ours.find_mode(1, 0).cpu(), theirs.find_mode(1, 0))


@pytest.mark.parametrize(("layer", "observed"), [("tucker", True), ("cp", False)])
def test_choices_follow_the_exact_posterior(layer, observed):
    model, twin = pair("two ways", layer, [sw.leaves.Categorical(2)], 2, spread=3, seed=1)
    x, known = torch.tensor([[1, 0]]), torch.tensor([[observed, False]])
    count = 20_000 if card.HAS_CARD else 150
    draws = model.given(x, known).sample([count])[:, 0] if observed else model.sample(count)
    rows, exact = reference.posterior_table(twin, x, known)
    counts = (draws.cpu()[:, None] == rows).all(2).sum(0)
    for seen, share in zip(counts.tolist(), exact[0].tolist(), strict=True):
        assert stats.binomtest(seen, count, share).pvalue > 1e-3


@pytest.mark.parametrize(
    ("leaves", "sharing", "optimizer", "objective"),
    [
        (TABLE, "none", sw.Adam(0.1, True, eps=1e-3), sw.objectives.Pseudolikelihood()),
        (LOGISTIC, "reweighted", sw.Adam(0.1, True, eps=1e-3), None),
        (TABLE, "none", sw.FlowEM(anneal=True), None),
    ],
)
def test_replayed_steps_give_the_model_of_plain_ones(
    leaves, sharing, optimizer, objective, monkeypatch
):
    model, twin = pair("two ways", "cp", leaves, **SHARING[sharing])
    plain, x = copy.deepcopy(model), twin.sample(25)
    options = {"epochs": 2, "batch_size": 10, "optimizer": optimizer, "objective": objective}
    recordings, record = [], graphs.Recorder.record
    monkeypatch.setattr(graphs.Recorder, "record", lambda *a: recordings.append(1) or record(*a))
    sw.fit(model, x, seed=0, **options)
    assert len(recordings) == 2
    monkeypatch.setattr(circuits, "can_replay", lambda _: False)
    sw.fit(plain, x, seed=0, **options)
    for ours, theirs in zip(model.parameters(), plain.parameters(), strict=True):
        assert_close(ours, theirs, 1e-3, 1e-3 if card.HAS_CARD else 1e-5)


def test_frozen_weights_stay_while_their_offsets_learn():
    model, twin = pair("three", "cp", TABLE, tied=True, reweighted=True)
    model.sums.requires_grad_(False)
    sw.fit(model, twin.sample(9), epochs=1)
    assert torch.equal(model.sums.cpu(), twin.sums.float())
    assert (model.offsets[0].cpu() != twin.offsets[0]).all()


@pytest.mark.parametrize("capability", [80, 89, 90])
def test_every_kernel_compiles_within_a_small_cards_shared_memory(capability):
    script = Path(__file__).with_name("compile_kernels.py")
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    printed = subprocess.check_output([sys.executable, script, str(capability)], env=environment)
    built = json.loads(printed)
    assert len(built) == 7
    assert max(map(max, built.values())) <= 99 * 1024


@pytest.mark.skipif(not card.HAS_CARD, reason="needs a CUDA card")
@pytest.mark.parametrize(
    ("graph", "units", "layer", "sharing"),
    [
        (sw.structures.poon_domingos((12, 12)), 32, "tucker", "none"),
        (sw.structures.quad_graph((14, 14)), 200, "cp", "none"),
        (sw.structures.quad_tree((28, 28)), (256, 512), "cp", "reweighted"),
    ],
)
def test_large_models_on_a_card(graph, units, layer, sharing):
    model = sw.Circuit(graph, sw.leaves.Categorical(256), units, layer, **SHARING[sharing]).cuda()
    twin, x = copy.deepcopy(model).double(), model.sample(150)
    kept, slopes = torch.rand(graph.shape) < 0.9, torch.ones(150) / 150
    values = [m.given(x, kept).log_prob(x) for m in (model, twin)]
    assert_close(*values)
    assert_close(
        gradients(model, values[0], slopes), gradients(twin, values[1], slopes), 1e-3, 1e-5
    )
    assert_close(*(sw.fit(m, x, epochs=4, seed=0).train for m in (model, twin)), 1e-3)


@pytest.mark.skipif(not card.HAS_CARD, reason="needs a CUDA card")
def test_weights_beyond_two_billion_on_a_card():
    if torch.cuda.mem_get_info()[0] < 12e9:
        pytest.skip("needs 12 GB")
    with torch.device("cuda"), torch.no_grad():
        model = sw.Circuit(sw.structures.chain(70), sw.leaves.Categorical(2), 4096, "cp")
        assert model.sums.numel() > 2**31
        x = torch.zeros(1, 70)
        before = model.log_prob(x)
        model.sums[-1, :, 0] += 30
        assert model.log_prob(x) != before
        assert abs(model.log_prob(x, False)) < 1e-3
