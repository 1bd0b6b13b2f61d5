"""`sumwise score`."""

import json
import math

from sumwise.cli.options import Data, Device, Json, Model, open_model


def score(model: Model, data: Data, as_json: Json = False, device: Device = "cpu") -> None:
    """Print the negative log-likelihood, in nats per row and bits per dimension."""
    from sumwise import metrics
    from sumwise.cli.pictures import as_values
    from sumwise.data import load

    circuit = open_model(model, device)
    values = as_values(circuit, load(data))
    result = metrics.score(circuit, values) if len(values) else metrics.Score(0, math.nan, math.nan)
    if as_json:  # JSON has no NaN or infinity
        print(json.dumps({k: v if math.isfinite(v) else None for k, v in result._asdict().items()}))
    elif result.rows:
        print(f"{result.rows:,} rows: {result.nll:.3f} nats per row, {result.bpd:.4f} bpd")
    else:
        print("0 rows")
