"""Chains beside pytorch-crf and hmmlearn, and direct heads beside bare torch.

    python benchmarks/heads.py

Prints Markdown tables, in milliseconds.
"""

import numpy as np
import torch
from hmmlearn.hmm import GaussianHMM
from timing import fastest
from torch.nn.functional import softplus
from torchcrf import CRF

from sumwise import heads


def show(labels, ours, *peers):
    mine = fastest(ours, 0.3)
    cells = [f"{t * 1e3:,.2f} ({t / mine:.2f}x)" for t in (fastest(peer, 0.3) for peer in peers)]
    print("|", " | ".join([*map(str, labels), f"{mine * 1e3:,.2f}", *cells]), "|", flush=True)


def crf(steps, count, rows=32):
    peer, emissions = (
        CRF(count, batch_first=True),
        torch.randn(rows, steps, count, requires_grad=True),
    )
    tags, lengths = (
        torch.randint(count, (rows, steps)),
        torch.randint(steps // 2, steps + 1, [rows]),
    )
    lengths[0] = steps
    mask = torch.arange(steps) < lengths[:, None]

    def chain():
        return heads.LinearChain(emissions, peer.transitions, lengths)

    show(
        (steps, count, "loss and gradient"),
        lambda: chain().log_prob(tags).sum().backward(),
        lambda: peer(emissions, tags, mask).backward(),
    )
    with torch.no_grad():
        show((steps, count, "decoding"), lambda: chain().mode, lambda: peer.decode(emissions, mask))


@torch.no_grad()
def hmm(states, rows, steps):
    initial, transitions, means = (
        torch.randn(s).double() for s in (states, (states, states), states)
    )
    model = heads.HiddenMarkov(initial, transitions, torch.distributions.Normal(means, 1.0), steps)
    y = torch.randn(rows, steps).double()
    flat, lengths, peers = y.view(-1, 1).numpy(), [steps] * rows, []
    for way in ("log", "scaling"):
        peer = GaussianHMM(states, implementation=way)
        peer.startprob_, peer.transmat_ = initial.softmax(0).numpy(), transitions.softmax(1).numpy()
        peer.means_, peer.covars_ = means[:, None].numpy(), np.ones((states, 1))
        peers.append(peer)
    for work, ours, theirs in [
        ("likelihood", lambda: model.log_prob(y), "score"),
        ("smoothing", lambda: model.states(y).marginals(), "predict_proba"),
        ("decoding", lambda: model.states(y).mode, "decode"),
    ]:
        calls = (lambda call=getattr(peer, theirs): call(flat, lengths) for peer in peers)  # noqa: B008
        show((states, f"{rows} x {steps:,}", work), ours, *calls)


def direct(rows, features=128):
    h, y = torch.randn(rows, features), torch.poisson(torch.ones(rows))
    normal, poisson = heads.Normal(features), heads.Poisson(features)

    def bare_normal():
        mean, raw = normal.linear(h).unbind(-1)
        return torch.distributions.Normal(mean, softplus(raw) + 1e-6)

    def bare_poisson():
        return torch.distributions.Poisson(softplus(poisson.linear(h).squeeze(-1)))

    for name, head, bare in [("Normal", normal, bare_normal), ("Poisson", poisson, bare_poisson)]:
        show(
            (name, rows),
            lambda head=head: head(h).log_prob(y).mean().backward(),
            lambda bare=bare: bare().log_prob(y).mean().backward(),
        )


print("| Steps | Tags | Work | sumwise | pytorch-crf |\n|" + " --- |" * 5)
for sizes in [(10, 5), (10, 128), (500, 5), (500, 128)]:
    crf(*sizes)
print(
    "\n| States | Sequences | Work | sumwise | hmmlearn, log | hmmlearn, scaling |\n|"
    + " --- |" * 6
)
for sizes in [(16, 1, 10_000), (16, 100, 200), (128, 1, 2000), (128, 20, 200)]:
    hmm(*sizes)
print("\n| Head | Rows | sumwise | Bare torch |\n|" + " --- |" * 4)
for count in (32, 1024, 32_768):
    direct(count)
