"""`sumwise demo`."""

import math
from pathlib import Path
from typing import Annotated

from typer import Option

from sumwise.cli.options import say


def demo(
    output: Annotated[Path, Option("--output", "-o", help="The folder for the results.")] = Path(
        "sumwise-demo"
    ),
) -> None:
    """Fit 8 x 8 digits, and draw learning curves, samples and inpaintings."""
    import torch

    import sumwise as sw
    from sumwise.cli.pictures import as_pictures
    from sumwise.storage import check_writable, replacing

    check_writable(output / "curves.png")
    train, valid, test = (
        sw.data.load(f"digits:{part}").values for part in ("train", "valid", "test")
    )
    objectives = {
        "maximum likelihood": sw.objectives.MaximumLikelihood(),
        "conditional likelihood": sw.objectives.Conditional(sw.patches.Bisection(8)),
    }
    curves = {}
    for name, objective in objectives.items():
        say(f"Fitting by {name}...")
        torch.manual_seed(0)
        model = sw.Circuit(sw.structures.quad_graph((8, 8)), sw.leaves.Binomial(16), 32, "cp")
        optimizer = sw.Adam(0.4, anneal=True, weight_decay=0.05)
        history = sw.fit(
            model, train, valid=valid, epochs=20, optimizer=optimizer, objective=objective
        ).unless_interrupted()
        curves[name] = [nats / train[0].size / math.log(2) for nats in history.valid]
        print(f"{name}: {sw.score(model, test).bpd:.3f} bits per pixel on test images")

    model.save(output / "digits.safetensors")
    with replacing(output / "curves.png") as temporary:
        sw.plots.save_curves(temporary, curves, "validation bits per pixel")
    sheet = sw.plots.contact_sheet(as_pictures(model, model.sample(64).numpy()))
    sw.data.write_image(output / "samples.png", sheet)
    missing = sw.data.read_mask("bottom", (8, 8))
    posterior = model.given(test[:12], observed=~missing)
    fills = {"mean": posterior.mean, "mode": posterior.mode, "sample": posterior.sample()}
    pictures = {name: as_pictures(model, fill.numpy()) for name, fill in fills.items()}
    with replacing(output / "inpaintings.png") as temporary:
        sw.plots.save_inpaintings(temporary, as_pictures(model, test[:12]), missing, pictures)
    print(f"Wrote curves.png, samples.png, inpaintings.png and digits.safetensors to {output}.")
