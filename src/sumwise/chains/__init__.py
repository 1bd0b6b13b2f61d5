"""First-order chains. Conditional random fields and hidden Markov models share this recursion."""

from sumwise.chains.hidden import HiddenMarkov
from sumwise.chains.linear import LinearChain, checked_lengths

__all__ = ["HiddenMarkov", "LinearChain", "checked_lengths"]
