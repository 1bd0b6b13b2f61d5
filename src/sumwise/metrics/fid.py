"""The Fréchet distance between the Inception features of real and generated images."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from sumwise.checks import image_shape, whole_number
from sumwise.circuit import Circuit
from sumwise.circuit.inputs import as_tensor, checked
from sumwise.metrics.patch_score import Size, one_patch_each

INCEPTION = "inception_v3.tv_in1k"
IMAGES_AT_ONCE = 16

Features = Callable[[Tensor], Tensor]  # from [n, H, W] or [n, H, W, 3] in 0..1, to [n, features]


def frechet_distance(a: Any, b: Any) -> float:
    """Between the Gaussians fitted to two sets of features, [rows, features], in float64.

    It takes no matrix square root, so it stays real and exact with fewer rows than features.

    >>> round(frechet_distance([[0.0], [2.0]], [[3.0], [5.0]]), 9)
    9.0
    """
    sets = [as_tensor(x, "features").detach().cpu().double() for x in (a, b)]
    if any(x.ndim != 2 or len(x) < 2 or x.shape[1] != sets[0].shape[1] for x in sets):
        raise ValueError("features must be two [rows, features] arrays, of two rows or more")
    if not all(x.isfinite().all() for x in sets):
        raise ValueError("the features include NaN or infinity")
    # With covariances P'P and Q'Q, the trace of their product's root is the nuclear norm of PQ'.
    p, q = (torch.linalg.qr((x - x.mean(0)) / (len(x) - 1) ** 0.5, mode="r").R for x in sets)
    spread = p.square().sum() + q.square().sum() - 2 * torch.linalg.svdvals(p @ q.T).sum()
    return float((sets[0].mean(0) - sets[1].mean(0)).square().sum() + spread.clamp(min=0))


def inception(device: str | torch.device = "cpu") -> Features:
    """Inception-v3's 2,048 pooled features. The weights are downloaded on first use."""
    try:
        import timm
    except (ImportError, RuntimeError) as error:
        raise ValueError(
            "FID needs timm, and a torchvision that matches torch: pip install 'sumwise[fid]' "
            f"({error})"
        ) from error
    network = timm.create_model(INCEPTION, pretrained=True, num_classes=0).eval()
    network.to(device, memory_format=torch.channels_last)
    settings = network.pretrained_cfg
    mean, std = (
        torch.tensor(settings[key], device=device)[:, None, None] for key in ("mean", "std")
    )

    @torch.no_grad()
    def features(images: Tensor) -> Tensor:
        planes = images.reshape(*images.shape[:3], -1).permute(0, 3, 1, 2)
        results = []
        for some in planes.split(IMAGES_AT_ONCE):
            large = interpolate(some.to(mean), settings["input_size"][1:], mode="bilinear")
            results.append(network((large - mean) / std).cpu())
        return torch.cat(results)

    return features


class FID:
    """Judges models against `real` images, whose values run from `black` to `white`.

    FID falls as the number of images grows, so compare only figures from equally many.
    """

    def __init__(
        self, real: Any, white: float, black: float = 0.0, features: Features | None = None
    ) -> None:
        self.real, self.black, self.white = as_tensor(real, "real"), black, white
        image_shape(self.real.shape[1:])
        if len(self.real) < 2 or self.real.isnan().any() or not black < white:
            raise ValueError("FID needs two whole images or more, and white above black")
        self.features = features or inception(self.real.device)
        self._real_features = self._features_of(self.real)

    def of_images(self, images: Any) -> float:
        return frechet_distance(self._real_features, self._features_of(as_tensor(images, "images")))

    def of_samples(self, model: Circuit, seed: int = 0) -> float:
        """Of as many samples as there are real images."""
        checked(model.engine, self.real, name="real")
        with torch.random.fork_rng([model.root.device] if model.root.is_cuda else []):
            torch.manual_seed(whole_number("seed", seed, 0))
            return self.of_images(model.sample(len(self.real)))

    def of_inpaintings(
        self, model: Circuit, sizes: Sequence[Size] | None = None, seed: int = 0
    ) -> float:
        """Of the real images, each with one patch filled in by greedy decoding."""
        hidden = one_patch_each(len(self.real), model.event_shape, sizes, seed)
        return self.of_images(model.given(self.real, ~hidden).find_mode(starts=1, rounds=0))

    def _features_of(self, images: Tensor) -> Tensor:
        return self.features(
            ((images.float() - self.black) / (self.white - self.black)).clamp(0, 1)
        )
