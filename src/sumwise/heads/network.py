"""An encoder with a head, and its weights on disk."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from torch.distributions import Distribution

from sumwise.heads.base import Head
from sumwise.storage import tensors

FORMAT_VERSION = 1


class Network(nn.Module):
    """`head(encoder(x, ...))`. An encoder gives features, or a tuple of the head's arguments."""

    def __init__(self, encoder: nn.Module, head: Head) -> None:
        super().__init__()
        if not (isinstance(encoder, nn.Module) and isinstance(head, Head)):
            raise TypeError("a network is a torch.nn.Module followed by one of sw.heads")
        self.encoder, self.head = encoder, head

    def forward(self, *x: Any) -> Distribution:
        encoded = self.encoder(*x)
        return self.head(*encoded) if isinstance(encoded, tuple) else self.head(encoded)


def save(module: nn.Module, path: str | Path) -> None:
    """Writes any module's weights as one safetensors file, whole or not at all."""
    write_weights(path, module.state_dict(), {})


def write_weights(path: str | Path, state: Mapping[str, Tensor], metadata: dict[str, Any]) -> None:
    tensors.write(path, "weights", FORMAT_VERSION, state, {"metadata": metadata})


def read_weights(path: str | Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    state, description = tensors.read(path, "weights", FORMAT_VERSION)
    return state, description["metadata"]


def load(module: nn.Module, path: str | Path) -> nn.Module:
    """Puts saved weights into a module built like the saved one. It runs no code from the file."""
    state, own = read_weights(path)[0], module.state_dict()
    for name in sorted(state.keys() | own.keys()):
        saved, wanted = (list(s[name].shape) if name in s else "absent" for s in (state, own))
        if saved != wanted:
            raise ValueError(
                f"{path} does not fit the module: {name} is {saved} there, and {wanted} here"
            )
    module.load_state_dict(state)
    return module
