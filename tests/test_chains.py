"""Chains against enumeration, pytorch-crf and hmmlearn."""

import itertools

import numpy as np
import pytest
import torch
from hmmlearn.hmm import GaussianHMM
from hypothesis import given
from hypothesis import strategies as st
from reference import assert_close
from scipy import stats
from torchcrf import CRF

from sumwise import heads
from sumwise.chains import cpu
from sumwise.chains.lattice import Lattice


def enumerated(emissions, transitions, length):
    paths = torch.tensor(
        list(itertools.product(range(emissions.shape[1]), repeat=length)), dtype=torch.long
    )
    steps = torch.arange(length)
    moves = transitions.expand(len(emissions) - 1, -1, -1)[steps[:-1], paths[:, :-1], paths[:, 1:]]
    return paths, emissions[steps, paths].sum(1) + moves.sum(1)


@pytest.mark.parametrize("kind", [cpu.CpuLattice, Lattice])
@given(
    steps=st.integers(1, 4),
    tags=st.integers(1, 4),
    by_step=st.booleans(),
    forbids=st.booleans(),
    spread=st.sampled_from([1, 2000]),
    seed=st.integers(0, 1000),
)
def test_every_query_agrees_with_enumeration(kind, steps, tags, by_step, forbids, spread, seed):
    torch.manual_seed(seed)
    emissions = spread * torch.randn(3, steps, tags, dtype=torch.float64)
    transitions = spread * torch.randn(*[3, steps - 1] * by_step, tags, tags, dtype=torch.float64)
    if forbids:
        transitions[
            (torch.rand(transitions.shape) < 0.5) & ~torch.eye(tags, dtype=torch.bool)
        ] = -torch.inf
    lengths = torch.tensor([steps, *torch.randint(steps + 1, [2])])
    emissions[torch.arange(steps) >= lengths[:, None]] = torch.nan
    inputs = emissions.requires_grad_(), transitions.requires_grad_()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cpu, "CpuLattice", kind)
        chain = heads.LinearChain(*inputs, lengths)
        known = torch.where(torch.rand(3, steps) < 0.5, chain.sample(), -1)
        posterior_mode = chain.given(known).mode
        with torch.no_grad():
            marginals = heads.LinearChain(*inputs, lengths).marginals()
    expected = []
    for row, length in enumerate(lengths.tolist()):
        paths, scores = enumerated(
            emissions[row], transitions[row] if by_step else transitions, length
        )
        logs = scores.log_softmax(0)
        agrees = ((paths == known[row, :length]) | (known[row, :length] < 0)).all(1)
        entropy = -(logs.exp() * logs.clamp(min=-1e9)).sum()
        expected.append(torch.stack([scores.logsumexp(0), logs[agrees].logsumexp(0), entropy]))
        assert torch.equal(chain.mode[row, :length], paths[scores.argmax()])
        assert torch.equal(posterior_mode[row, :length], paths[agrees][scores[agrees].argmax()])
        exact = (logs.exp()[:, None, None] * (paths[..., None] == torch.arange(tags))).sum(0)
        assert_close(marginals[row, :length], exact, 1e-7, 1e-9)
        assert_close(chain.marginals()[row, :length], exact, 1e-7, 1e-9)
        assert not marginals[row, length:].any()
    found = torch.stack([chain.log_partition, chain.log_prob(known), chain.entropy()], 1)
    assert_close(found, torch.stack(expected), 1e-9, 1e-8)
    weights = torch.randn_like(found)
    slopes = [
        torch.autograd.grad(x, inputs, weights, materialize_grads=True)
        for x in (found, torch.stack(expected))
    ]
    for ours, theirs in zip(*slopes, strict=True):
        assert_close(ours, theirs, 1e-6, 1e-7)


def test_samples_are_exact_and_never_forbidden():
    emissions, transitions = torch.randn(1, 4, 3), torch.randn(3, 3)
    transitions[0, 1] = -torch.inf
    draws = heads.LinearChain(emissions, transitions, [3]).sample((20_000,))[:, 0]
    paths, scores = enumerated(emissions[0].double(), transitions.double(), 3)
    counts, allowed = (draws[:, None, :3] == paths).all(2).sum(0), scores.isfinite()
    assert not counts[~allowed].any()
    assert stats.chisquare(counts[allowed], 20_000 * scores.softmax(0)[allowed]).pvalue > 1e-3


def test_second_derivatives_and_threads(monkeypatch):
    inputs = [torch.randn(shape).double().requires_grad_() for shape in [(5, 3, 2), (2, 2)]]
    monkeypatch.setattr(cpu, "WORK_FOR_A_THREAD", 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    for check in (torch.autograd.gradcheck, torch.autograd.gradgradcheck):
        assert check(lambda *scores: heads.LinearChain(*scores).log_partition, inputs)


def test_the_head_agrees_with_pytorch_crf():
    head, peer = heads.CRF(6, 7), CRF(7, batch_first=True)
    for ours, theirs in [
        ("transitions",) * 2,
        ("start", "start_transitions"),
        ("end", "end_transitions"),
    ]:
        getattr(head, ours).data = getattr(peer, theirs).data.normal_()
    h, tags, lengths = torch.randn(9, 30, 6), torch.randint(7, (9, 30)), torch.randint(1, 31, [9])
    mask, chain = torch.arange(30) < lengths[:, None], head(h, lengths)
    logs = chain.log_prob(tags), peer(head.emissions(h), tags, mask, "none")
    assert_close(*logs)
    sum(logs).sum().backward()
    assert_close(head.transitions.grad, peer.transitions.grad, 1e-3, 1e-4)
    best = [path[:length].tolist() for path, length in zip(chain.mode, lengths, strict=True)]
    assert best == peer.decode(head.emissions(h), mask)


def test_a_hidden_markov_model_agrees_with_hmmlearn():
    initial, transitions, means = (torch.randn(shape).double() for shape in [4, (4, 4), (4, 2)])
    emission = torch.distributions.Independent(torch.distributions.Normal(means, 0.5), 1)
    model, peer = heads.HiddenMarkov(initial, transitions, emission, 3000), GaussianHMM(4)
    peer.startprob_, peer.transmat_ = initial.softmax(0).numpy(), transitions.softmax(1).numpy()
    peer.means_, peer.covars_ = means.numpy(), np.full((4, 2), 0.25)
    y = model.sample()
    total, smoothed = peer.score_samples(y.numpy())
    assert_close(model.log_prob(y), np.array(total), 1e-10)
    assert_close(model.states(y).marginals(), smoothed, 1e-7)
    assert np.array_equal(model.states(y).mode, peer.decode(y.numpy())[1])


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        (lambda e, t: heads.LinearChain(e, t[:2]), "transitions must have shape"),
        (lambda e, t: heads.LinearChain(e, t.expand(2, 3, 3)), "transitions must have shape"),
        (lambda e, t: heads.LinearChain(e, t, [4, 5]), "from 0 to 4"),
        (lambda e, t: heads.LinearChain(e, t, torch.ones(2, 4, dtype=torch.bool)), "sum a mask"),
        (lambda e, t: heads.LinearChain(e / 0, t), "NaN"),
        (lambda e, t: heads.LinearChain(e, t).log_prob(torch.full((2, 4), 3)), "only 3 tags"),
        (lambda e, t: heads.LinearChain(e, t.log()).mode, "row 0 has no allowed path"),
        (lambda e, t: heads.LinearChain(e, t.log()).sample(), "row 0 has no allowed path"),
    ],
)
def test_bad_input_names_its_cause(query, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        query(torch.zeros(2, 4, 3), torch.zeros(3, 3))


def test_a_chain_keeps_the_scores_that_it_was_built_with():
    transitions = torch.randn(3, 3)
    chain = heads.LinearChain(torch.randn(2, 4, 3), transitions)
    before = chain.entropy()
    transitions *= 5
    assert torch.equal(chain.entropy(), before)
