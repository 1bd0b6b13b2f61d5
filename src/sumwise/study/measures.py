"""What is measured of each trained model."""

import functools
import math
from typing import Any

import numpy as np
import torch

from sumwise import metrics
from sumwise.circuit import Circuit
from sumwise.metrics import fid
from sumwise.metrics.patch_score import checked_sizes, one_patch_each
from sumwise.study.settings import Metrics
from sumwise.study.splits import Splits

INPAINTED_ROWS = 1000
SHOWN = 10  # images in each of the report's rows


class Examiner:
    def __init__(self, settings: Metrics, device: torch.device) -> None:
        self.settings, self.device = settings, device
        self._judges: dict[Splits, metrics.FID] = {}

    @functools.cached_property
    def features(self) -> fid.Features:
        return fid.inception(self.device)

    def examine(self, model: Circuit, splits: Splits, seed: int) -> dict[str, Any]:
        """Every model and seed sees the same patches."""
        settings, shape = self.settings, splits.shape
        train, valid, test = (part[: settings.rows] for part in splits.parts)
        figures = {
            f"{name}_bpd": metrics.score(model, part).bpd
            for name, part in (("train", train), ("valid", valid), ("test", test))
        }
        figures["overfitting"] = metrics.degree_of_overfitting(
            figures["train_bpd"], figures["valid_bpd"]
        )
        figures |= metrics.nccll(model, test, settings.sizes, settings.patches).flat()
        error = metrics.inpainting_error(model, test[:INPAINTED_ROWS], settings.sizes)
        figures["inpainting_error"] = error
        if settings.fid_images:
            if splits not in self._judges:
                real = test[: settings.fid_images]
                self._judges[splits] = metrics.FID(real, splits.levels - 1, features=self.features)
            figures["sample_fid"] = self._judges[splits].of_samples(model, seed)
            figures["inpainting_fid"] = self._judges[splits].of_inpaintings(model, settings.sizes)

        history, bits_per_nat = model.metadata["history"], 1 / math.prod(shape) / math.log(2)
        result = {
            "figures": figures
            | {"best_epoch": history["best_epoch"], "seconds": history["seconds"][-1]},
            "curve": [nats * bits_per_nat for nats in history["valid"]],
            "parameters": sum(parameter.numel() for parameter in model.parameters()),
        }
        if seed == 0:
            torch.manual_seed(0)
            originals, hidden = shown_holes(splits, settings)
            result["samples"] = model.sample(SHOWN).tolist()
            result["inpaintings"] = model.given(originals, ~hidden).mean.round().int().tolist()
        return result


def shown_holes(splits: Splits, settings: Metrics) -> tuple[np.ndarray, np.ndarray]:
    """Some test images, and a patch of the largest size in each."""
    originals, largest = (
        splits.test[:SHOWN],
        max(checked_sizes(settings.sizes, splits.shape), key=math.prod),
    )
    return originals, one_patch_each(len(originals), splits.shape, [largest], 0).numpy()
