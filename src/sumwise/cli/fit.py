"""`sumwise fit`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Context, Exit, Option

from sumwise.cli.options import MASK_HELP, Data, Device, Seed, Word, check_outputs, say
from sumwise.cli.reading import Reader, reads_tables

if TYPE_CHECKING:
    import numpy as np

Count = int | None


@reads_tables
def fit(
    reader: Reader,
    context: Context,
    data: Data,
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")],
    valid: Annotated[
        Word, Option(help="Validation data, or none. [default: the name's :valid, or a tenth]")
    ] = None,
    preset: Annotated[str, Option(help="default or thesis; it sets what you do not.")] = "default",
    objective: Annotated[
        str,
        Option(
            help="likelihood, pseudolikelihood, uniform:8, grid:8:0.8889, bisection:32, "
            "drifting:8 or blend:0.5:uniform:8."
        ),
    ] = "likelihood",
    epochs: Annotated[Count, Option(help="The most passes over the data.")] = None,
    minutes: Annotated[float | None, Option(help="The most time to train for.")] = None,
    structure: Annotated[
        Word,
        Option(
            help="quad-tree, quad-graph, poon-domingos, random-trees or chain; for a table, "
            "chow-liu, learn-spn, random-trees or mixture."
        ),
    ] = None,
    steps: Annotated[Word, Option(help="Poon-Domingos steps, such as 4,1.")] = None,
    repeats: Annotated[
        Count, Option(help="The number of random trees, or of a table's circuits.")
    ] = None,
    layer: Annotated[Word, Option(help="tucker or cp.")] = None,
    units: Annotated[
        Word, Option(help="Units in each region, or at each level from the leaves up: 64,256.")
    ] = None,
    sharing: Annotated[Word, Option(help="Of weights: none, tied or reweighted.")] = None,
    leaf: Annotated[
        Word,
        Option(
            help="logistic:256, categorical:256, binomial:255, bernoulli, gaussian, poisson or "
            "gamma."
        ),
    ] = None,
    optimizer: Annotated[str, Option(help="adam, em or flow-em.")] = "adam",
    lr: Annotated[float | None, Option(help="The learning rate, or EM's step.")] = None,
    batch_size: Annotated[Count, Option(help="Rows in each step.")] = None,
    patience: Annotated[Count, Option(help="Epochs to wait for a better validation score.")] = None,
    prune: Annotated[
        float | None, Option(help="The share below which a step may drop a unit; 0 is exact.")
    ] = None,
    patch: Annotated[
        Count,
        Option(
            min=0,
            help="Learn from squares of this side, to take pictures of any size; 0 for whole "
            "images. [default: 16 for photographs]",
        ),
    ] = None,
    mask: Annotated[Word, Option(help=f"Pixels not to learn from. {MASK_HELP}")] = None,
    seed: Seed = 0,
    device: Device = "auto",
    resume: Annotated[bool, Option("--resume", help="Go on with a run that was stopped.")] = False,
) -> None:
    """Train a model. Ctrl-C keeps the best one so far."""
    import torch

    from sumwise import presets
    from sumwise.cli import albums, ranks
    from sumwise.cli.pictures import as_values, shading
    from sumwise.data import Dataset, are_photographs, is_named, load, validation_for
    from sumwise.data.folders import USUAL_PATCH
    from sumwise.data.images import IMAGE_SUFFIXES
    from sumwise.data.tables_by_name import is_table
    from sumwise.presets import specs
    from sumwise.training.checkpoint import checkpoint_path
    from sumwise.training.team import Team

    check_outputs([output], [Path(name) for name in (data, valid) if name and not is_named(name)])
    if output.exists() and output.suffix.lower() in (".npy", ".gz", *IMAGE_SUFFIXES):
        raise ValueError(f"{output} holds data, not a model; choose another name for the output")
    if is_table(data):
        from sumwise.cli import tables

        tables.refuse(
            preset=preset != "default", objective=objective != "likelihood", resume=resume
        )
        tables.refuse(optimizer=optimizer == "flow-em", steps=steps, layer=layer, leaf=leaf, lr=lr)
        tables.refuse(sharing=sharing, batch_size=batch_size, patience=patience, prune=prune)
        tables.refuse(patch=patch, mask=mask)
        width = max(specs.parse_counts("units", units)) if units else None
        settings = {"structure": structure, "units": width, "members": repeats, "seed": seed}
        tables.fit(reader, data, output, valid, epochs=epochs, minutes=minutes, **settings)
        return
    goal, place = specs.parse_objective(objective), context.with_resource(ranks.joined(device))
    if patch is None and are_photographs(data):
        patch = USUAL_PATCH
        say(f"Learning from {patch} x {patch} patches, so the model takes pictures of any size.")
    if mask and not patch:
        raise ValueError(
            "--mask is for patches; add --patch 16, or mark holes by NaN in a .npy file"
        )
    observed = None
    if patch:
        masks = albums.Masks(mask) if mask else None
        values, observed = albums.patches_of(albums.album(data), patch, masks, seed)
        dataset = Dataset(values, 256)
    else:
        dataset = load(data, streams=True)
    choices = presets.Choices(
        structure=structure,
        steps=specs.parse_counts("steps", steps) if steps else None,
        repeats=repeats,
        layer=layer,
        units=specs.parse_counts("units", units) if units else None,
        sharing=sharing,
        leaf=specs.parse_leaf(leaf) if leaf else None,
        optimizer=optimizer,
        lr=lr,
        batch_size=batch_size,
        patience=patience,
        prune=prune,
        epochs=epochs,
        minutes=minutes,
        device=str(place),
        workers=Team.joined(place).size * (torch.get_num_threads() if place.type == "cpu" else 1),
        is_likelihood=goal.is_likelihood,
    )
    recipe = presets.recipe(preset, dataset, choices, are_patches=bool(patch))

    torch.manual_seed(seed)
    model = recipe.build(dataset.values.shape[1:]).to(place)
    if dataset.names and recipe.leaf.bounds[1] < 255:  # pictures with as few shades as the leaf
        dataset = replace(dataset, levels=int(recipe.leaf.bounds[1]) + 1)
    model.metadata = {**shading(dataset), "objective": objective, "optimizer": optimizer}
    train, held_out = as_values(model, dataset), None
    if patch:  # patches of one picture overlap, so only other pictures can validate
        model.metadata["patch"] = patch
        if valid not in (None, "none"):
            others = albums.patches_of(albums.album(valid), patch, None, seed, recipe.most_valid)
            held_out = as_values(model, Dataset(others.values, 256, names=()))
    elif (source := valid or validation_for(data)) is None:
        train, observed, held_out = _hold_out(train, recipe.most_valid)
    elif source != "none":
        held_out = as_values(model, load(source, streams=True))[
            : None if valid else recipe.most_valid
        ]
    if resume and not (output.exists() or checkpoint_path(output).exists()):
        say(f"There is no checkpoint beside {output}, so this run starts from the beginning.")
    history = recipe.fit(
        model,
        train,
        valid=held_out,
        observed=observed,
        objective=goal,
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


def _hold_out(
    values: "np.ndarray", most: int
) -> tuple["np.ndarray", "np.ndarray | None", "np.ndarray | None"]:
    """The training rows, which of them count, and a fixed random tenth of at most `most` rows."""
    import numpy as np

    if len(values) < 20:
        return values, None, None
    order = np.random.default_rng(0).permutation(len(values))
    held, kept = np.split(order, [min(len(values) // 10, most)])
    if not isinstance(values, np.memmap):
        return values[kept], None, values[held]
    is_kept = np.ones((len(values), *[1] * (values.ndim - 1)), bool)  # a copy would not fit
    is_kept[held] = False
    return values, is_kept, values[held]
