"""`sumwise fit`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from sumwise.cli.options import Data, Device, Seed, device_named, refuse_overwriting, say

if TYPE_CHECKING:
    import numpy as np

Word = str | None
Count = int | None


def fit(
    data: Data,
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")],
    valid: Annotated[
        Word, Option(help="Validation data, or none. [default: the name's :valid, or a tenth]")
    ] = None,
    preset: Annotated[str, Option(help="default or thesis; it sets what you do not.")] = "default",
    objective: Annotated[
        str,
        Option(help="likelihood, pseudolikelihood, uniform:8, grid:8:0.8889 or bisection:32."),
    ] = "likelihood",
    epochs: Annotated[Count, Option(help="The most passes over the data.")] = None,
    minutes: Annotated[float | None, Option(help="The most time to train for.")] = None,
    structure: Annotated[
        Word, Option(help="quad-tree, quad-graph, poon-domingos, random-trees or chain.")
    ] = None,
    steps: Annotated[Word, Option(help="Poon-Domingos steps, such as 4,1.")] = None,
    repeats: Annotated[Count, Option(help="The number of random trees.")] = None,
    layer: Annotated[Word, Option(help="tucker or cp.")] = None,
    units: Annotated[Count, Option(help="Units in each region.")] = None,
    leaf: Annotated[
        Word, Option(help="categorical:256, binomial:255, bernoulli, gaussian, poisson or gamma.")
    ] = None,
    optimizer: Annotated[str, Option(help="adam, em or flow-em.")] = "adam",
    lr: Annotated[float | None, Option(help="The learning rate, or EM's step.")] = None,
    batch_size: Annotated[Count, Option(help="Rows in each step.")] = None,
    patience: Annotated[Count, Option(help="Epochs to wait for a better validation score.")] = None,
    seed: Seed = 0,
    device: Device = "cpu",
    resume: Annotated[bool, Option("--resume", help="Go on with a run that was stopped.")] = False,
) -> None:
    """Train a model. Ctrl-C keeps the best one so far."""
    import torch

    from sumwise import presets, training
    from sumwise.cli import specs
    from sumwise.cli.pictures import as_values, shading
    from sumwise.data import is_named, load, validation_for
    from sumwise.data.images import IMAGE_SUFFIXES
    from sumwise.storage import check_writable
    from sumwise.training.checkpoint import checkpoint_path

    check_writable(output)
    refuse_overwriting(
        [output], [Path(name) for name in (data, valid) if name and not is_named(name)]
    )
    if output.exists() and output.suffix.lower() in (".npy", ".gz", *IMAGE_SUFFIXES):
        raise ValueError(f"{output} holds data, not a model; choose another name for the output")
    goal, place, dataset = specs.parse_objective(objective), device_named(device), load(data)
    recipe = presets.recipe(preset, dataset, specs.parse_leaf(leaf) if leaf else None).changed(
        structure=structure or ("poon-domingos" if steps else "random-trees" if repeats else None),
        steps=specs.parse_steps(steps) if steps else None,
        repeats=repeats,
        layer=layer,
        units=units,
        batch_size=batch_size,
        patience=patience,
    )
    if optimizer not in recipe.optimizers:
        raise ValueError(f"the optimizer must be adam, em or flow-em, not {optimizer!r}")
    method = recipe.optimizers[optimizer]

    torch.manual_seed(seed)
    model = recipe.build(dataset.values.shape[1:], method).to(place)
    if dataset.names and recipe.leaf.bounds[1] < 255:  # pictures with as few shades as the leaf
        dataset = replace(dataset, levels=int(recipe.leaf.bounds[1]) + 1)
    model.metadata = {**shading(dataset), "objective": objective, "optimizer": optimizer}
    train, held_out = as_values(model, dataset), None
    if (source := valid or validation_for(data)) is None:
        train, held_out = _hold_out(train)
    elif source != "none":
        held_out = as_values(model, load(source))
    if resume and not (output.exists() or checkpoint_path(output).exists()):
        say(f"There is no checkpoint beside {output}, so this run starts from the beginning.")
    history = training.fit(
        model,
        train,
        valid=held_out,
        epochs=recipe.epochs if epochs is None and minutes is None else epochs,
        minutes=minutes,
        batch_size=recipe.batch_size,
        optimizer=method if lr is None else replace(method, lr=lr),
        objective=goal,
        patience=recipe.patience,
        seed=seed,
        save_to=output,
        resume=resume,
        progress=True,
    )
    if history.stopped == "interrupt":
        kept = f"the best model so far is in {output}, and --resume goes on from here"
        say(f"Interrupted: {kept if history.steps else 'nothing was trained or written'}.")
        raise Exit(130)
    best = f", at its best epoch, {history.best_epoch}" if history.best_epoch else ""
    print(f"Saved {output} after {history.steps:,} steps{best}.")


def _hold_out(values: "np.ndarray") -> tuple["np.ndarray", "np.ndarray | None"]:
    """A fixed random tenth, of at most 10,000 rows; a handful of rows are all for training."""
    import numpy as np

    if len(values) < 20:
        return values, None
    order = np.random.default_rng(0).permutation(len(values))
    held, kept = np.split(order, [min(len(values) // 10, 10_000)])
    return values[kept], values[held]
