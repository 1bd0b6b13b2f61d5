"""`sumwise score`."""

import json
import math

from sumwise.cli.options import Data, Device, Json, Model, open_model


def score(model: Model, data: Data, as_json: Json = False, device: Device = "auto") -> None:
    """Print the negative log-likelihood, in nats per row and bits per dimension."""
    from sumwise import metrics, photos
    from sumwise.cli.albums import album, naming, takes_any_size
    from sumwise.cli.pictures import as_values
    from sumwise.data import load

    circuit, result = open_model(model, device), metrics.Score(0, math.nan, math.nan)
    if not takes_any_size(circuit):
        values = as_values(circuit, load(data))
        result = metrics.score(circuit, values) if len(values) else result
    elif pictures := album(data):
        nats, count = 0.0, 0
        for name, read in pictures.items():
            pixels = read().pixels
            with naming(name):
                nats -= photos.log_prob(circuit, pixels)
            count += math.prod(pixels.shape[:2] + circuit.structure.shape[2:])
        result = metrics.Score(len(pictures), nats / len(pictures), nats / count / math.log(2))
    if as_json:  # JSON has no NaN or infinity
        print(json.dumps({k: v if math.isfinite(v) else None for k, v in result._asdict().items()}))
    elif result.rows:
        bound = "at most " * takes_any_size(circuit)
        print(f"{result.rows:,} rows: {bound}{result.nll:.3f} nats per row, {result.bpd:.4f} bpd")
    else:
        print("0 rows")
