"""Training steps and likelihoods beside cirkit, on quad graphs over 28 x 28 x 256 images.

    python benchmarks/against_cirkit.py [LAYER:UNITS:BATCH ...] [--compiled]

Needs the `benchmark` extra. Prints a Markdown table, in milliseconds.
"""

import argparse

import torch
from cirkit.pipeline import PipelineContext
from cirkit.templates import data_modalities, utils
from timing import fastest, product_seconds, step_seconds

import sumwise as sw

CASES = """
    tucker:8:1 tucker:8:1024 tucker:16:16 tucker:32:100 tucker:64:32
    cp:16:1 cp:16:1024 cp:32:32 cp:64:1 cp:64:256 cp:256:1 cp:256:100
""".split()  # noqa: SIM905


def time_ours(layer, units, x):
    model = sw.Circuit(sw.structures.quad_graph((28, 28)), sw.leaves.Categorical(256), units, layer)
    with torch.no_grad():
        likelihood = fastest(lambda: model.log_prob(x))
    step = step_seconds(model, x, epochs=3 + int(0.3 / likelihood))
    return (step, likelihood), product_seconds(model, len(x))[::-1]


def time_cirkit(layer, units, x, compiled):
    symbolic = data_modalities.image_data(
        (1, 28, 28),
        "quad-graph",
        input_layer="categorical",
        num_input_units=units,
        sum_product_layer=layer,
        num_sum_units=units,
        sum_weight_param=utils.Parameterization(activation="softmax", initialization="normal"),
    )
    context = PipelineContext(backend="torch", semiring="lse-sum", fold=True, optimize=True)
    circuit, flat = context.compile(symbolic).to(x.device), x.flatten(1)
    adam = torch.optim.Adam(circuit.parameters(), 0.01, fused=True)

    def measure(forward):
        def step():
            adam.zero_grad()
            (-forward(flat).mean()).backward()
            adam.step()

        return fastest(step), fastest(torch.no_grad()(lambda: forward(flat)))

    torch.compiler.reset()
    return measure(circuit), measure(torch.compile(circuit)) if compiled else (None, None)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--compiled", action="store_true", help="also under torch.compile")
    arguments = parser.parse_args()
    print("| Layer | Units | Batch | Work | sumwise | cirkit | Compiled | Products alone |")
    print("| --- " * 8 + "|")
    for case in arguments.cases:
        layer, units, batch = case.split(":")
        torch.manual_seed(0)
        x = torch.randint(256, (int(batch), 28, 28))
        mine, floor = time_ours(layer, int(units), x)
        eager, compiled = time_cirkit(layer, int(units), x, arguments.compiled)
        for work, ours, *others in zip(
            ("step", "likelihood"), mine, eager, compiled, floor, strict=True
        ):
            cells = [f"{t * 1e3:,.1f} ({t / ours:.2f}x)" if t else "" for t in others]
            row = [layer, units, batch, work, f"{ours * 1e3:,.1f}", *cells]
            print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
