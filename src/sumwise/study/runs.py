"""One model and one seed: its recipe, its training, and the files that remember it."""

import hashlib
import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from sumwise import presets
from sumwise.checks import whole_numbers
from sumwise.circuit import Circuit
from sumwise.data import Dataset
from sumwise.objectives import Objective
from sumwise.presets import specs
from sumwise.study import settings
from sumwise.study.splits import Splits

METHOD = 1  # raise it when training or a metric changes, so that earlier runs are not mixed in
USUAL_MINUTES = 0.4
SIZED_FOR_THREADS = 2  # on any machine, so that a study can go on with another number


@dataclass(frozen=True, eq=False)
class Arm:
    """A study's model, with everything settled."""

    name: str
    splits: Splits
    recipe: presets.Recipe
    objective: Objective
    is_published: bool  # the thesis's own circuit and schedule

    def build(self, seed: int, device: torch.device) -> Circuit:
        torch.manual_seed(seed)  # so one seed starts every objective from the same weights
        model = self.recipe.build(self.splits.shape).to(device)
        model.metadata = {"levels": self.splits.levels, "objective": repr(self.objective)}
        return model

    def seconds(self, device: torch.device) -> float:
        """A guess at one run's training, from a few steps. It also finds faults in the recipe."""
        batch, train = self.recipe.batch_size, self.splits.train
        options = {"objective": self.objective, "progress": False, "parallel": False}
        history = self.recipe.fit(self.build(0, device), train[:batch], epochs=3, **options)
        step = history.unless_interrupted().seconds[-1] - history.seconds[-2]
        return step * -(-len(train) // batch) * (self.recipe.epochs or 0)


def arm_for(
    study: settings.Study, model: settings.Model, splits: Splits, device: torch.device
) -> Arm:
    """The objective has no say in the recipe, so all objectives take the same exact steps."""
    own, data = study.circuit.under(model.circuit), Dataset(splits.train, splits.levels)
    if own.minutes is not None and own.minutes <= 0:
        raise ValueError(f"minutes must be above 0, not {own.minutes}")
    plain = ("structure", "repeats", "layer", "sharing", "lr", "batch_size", "patience", "epochs")
    choices = presets.Choices(
        **{name: getattr(own, name) for name in plain},
        steps=None if own.steps is None else whole_numbers("steps", own.steps),
        units=None if own.units is None else whole_numbers("units", own.units),
        leaf=specs.parse_leaf(own.leaf) if own.leaf else None,
        prune=own.prune or 0.0,
        usual_minutes=own.minutes or USUAL_MINUTES,
        device=str(device),
        workers=1 if device.type == "cuda" else SIZED_FOR_THREADS,
    )
    preset, optimizer = own.preset or "default", own.optimizer or "adam"
    recipe = presets.recipe(preset, data, choices)
    if optimizer != "adam":  # the same circuit, less what EM has no step for
        other = presets.recipe(preset, data, replace(choices, optimizer=optimizer))
        recipe = replace(
            recipe,
            optimizer=other.optimizer,
            leaf=other.leaf,
            uniform_start=other.uniform_start,
            sharing=own.sharing or recipe.sharing.replace("reweighted", "tied"),
        )
    whole_numbers("epochs", recipe.epochs or 0)
    is_published = replace(own, optimizer=None) == settings.Circuit("thesis")
    objective = specs.parse_objective(model.objective, scaled_to=splits.shape)
    return Arm(model.name, splits, recipe, objective, is_published and model.images == "all")


@dataclass(frozen=True)
class Run:
    """Its files are named by digests of all that decides them, so no other run can pass for it."""

    arm: Arm
    seed: int
    folder: Path
    metrics: settings.Metrics

    @property
    def model_path(self) -> Path:
        arm = self.arm
        digest = _digest(METHOD, arm.splits.checksum, arm.recipe, arm.objective)
        return self.folder / f"{digest}-seed-{self.seed}.safetensors"

    @property
    def result_path(self) -> Path:
        return self.model_path.with_suffix(f".{_digest(self.metrics)}.json")

    def result(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self.result_path.read_bytes()))
        except ValueError as error:
            raise ValueError(f"{self.result_path} is damaged; delete it to redo it") from error

    def trained(self, device: torch.device) -> Circuit:
        """Goes on from a checkpoint, or only loads a finished model."""
        arm, model = self.arm, self.arm.build(self.seed, device)
        history = arm.recipe.fit(
            model,
            arm.splits.train,
            valid=arm.splits.valid[: arm.recipe.most_valid],
            objective=arm.objective,
            seed=self.seed,
            save_to=self.model_path,
            resume=True,
            progress=False,
            parallel=False,
        ).unless_interrupted()
        model.metadata["history"] = vars(history)
        return model


def _digest(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:12]
