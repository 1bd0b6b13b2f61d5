"""A study file."""

import math
import tomllib
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from types import UnionType
from typing import Any, TypeVar

from sumwise.storage import at_home

FILES = Path(__file__).with_name("files")
METRICS = ("test_bpd", "overfitting", "nccll", "inpainting_error", "sample_fid", "inpainting_fid")
IMAGES = ("all", "sparse", "dense")
MOST_SEEDS = 1000

Section = TypeVar("Section")


@dataclass(frozen=True)
class Circuit:
    """`sumwise fit`'s options. What is None is left to the preset."""

    preset: str | None = None
    structure: str | None = None
    steps: int | list | None = None
    repeats: int | None = None
    layer: str | None = None
    units: int | list | None = None
    sharing: str | None = None
    leaf: str | None = None
    optimizer: str | None = None
    lr: float | None = None
    batch_size: int | None = None
    epochs: int | None = None
    patience: int | None = None
    prune: float | None = None
    minutes: float | None = None  # sizes the model and the epochs; no run follows the clock

    def under(self, own: "Circuit") -> "Circuit":
        return replace(
            self, **{key: value for key, value in vars(own).items() if value is not None}
        )


@dataclass(frozen=True)
class Model:
    name: str
    objective: str = "likelihood"  # its sizes are for 28 x 28, and scale with the image
    images: str = "all"
    circuit: Circuit = field(default_factory=Circuit)


@dataclass(frozen=True)
class Data:
    train_rows: int | None = None
    patch: int | None = None


@dataclass(frozen=True)
class Metrics:
    patches: int = 3
    sizes: list | None = None
    rows: int = 10_000
    fid_images: int | None = None  # by default all on a card, and none on a CPU


@dataclass(frozen=True)
class Question:
    text: str
    metrics: list
    pairs: list  # of a model and its baseline


@dataclass(frozen=True)
class Study:
    title: str
    models: list
    questions: list
    seeds: int = 5
    keep_models: bool = True
    circuit: Circuit = field(default_factory=Circuit)
    data: Data = field(default_factory=Data)
    metrics: Metrics = field(default_factory=Metrics)


def shipped() -> list[str]:
    return sorted(path.stem for path in FILES.glob("*.toml"))


def read_study(source: str | Path = "thesis") -> Study:
    """A study that ships, by name, or a TOML file. What it leaves out is the thesis's."""
    path = FILES / f"{source}.toml" if source in shipped() else at_home(source)
    if not path.is_file():
        raise ValueError(f"the study {source} is neither a file nor one of {', '.join(shipped())}")
    try:
        own, thesis = (
            tomllib.loads(p.read_text("utf-8-sig")) for p in (path, FILES / "thesis.toml")
        )
        study = _section(Study, thesis | {"title": path.stem} | own, "the file")
        models = [_model(table) for table in study.models]
        questions = [_section(Question, table, "a question") for table in study.questions]
        if "models" in own and "questions" not in own:
            pairs = [[m.name, models[0].name] for m in models[1:] if m.images == models[0].images]
            questions = [replace(question, pairs=pairs) for question in questions]
        return checked_study(replace(study, models=models, questions=questions))
    except ValueError as error:
        raise ValueError(f"cannot use the study {source}: {error}") from error


def checked_study(study: Study) -> Study:
    names = [model.name for model in study.models]
    if not names or len(set(names)) < len(names):
        raise ValueError("it needs some models, each with a name of its own")
    for text in (*names, *(question.text for question in study.questions)):
        if not text[:1].isalnum():  # so that no spreadsheet takes it for a formula
            raise ValueError(f"{text!r} must start with a letter or a digit")
    if not 1 <= study.seeds <= MOST_SEEDS:
        raise ValueError(f"seeds must be from 1 to {MOST_SEEDS}, not {study.seeds}")
    counts = {**vars(study.data), "patches": study.metrics.patches, "rows": study.metrics.rows}
    for name, count in counts.items():
        if count is not None and count < 1:
            raise ValueError(f"{name} must be at least 1, not {count}")
    if (count := study.metrics.fid_images) and count < 2:
        raise ValueError(f"fid_images must be 0, or at least 2, not {count}")
    for model in study.models:
        _among("images", model.images, IMAGES)
    for question in study.questions:
        for metric in question.metrics:
            _among("a question's metric", metric, METRICS)
        for pair in question.pairs:
            if not isinstance(pair, list) or len(pair) != 2:
                raise ValueError(f"a pair is [model, baseline], not {pair!r}")
            for name in pair:
                _among("a pair's model", name, tuple(names))
    return study


def _among(what: str, value: Any, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{what} must be one of {'; '.join(choices)}, not {value!r}")


def _model(table: Any) -> Model:
    """The circuit's options stand beside the model's own."""
    if not isinstance(table, dict):
        raise ValueError(f"a model must be a table, not {table!r}")
    own = {key: value for key, value in table.items() if key in ("name", "objective", "images")}
    rest = {key: value for key, value in table.items() if key not in own}
    return _section(Model, own | {"circuit": rest}, "a model")


def _section(kind: type[Section], table: Any, where: str) -> Section:
    if not isinstance(table, dict):
        raise ValueError(f"{where} must be a table, not {table!r}")
    types: dict[str, Any] = {item.name: item.type for item in fields(kind)}  # type: ignore[arg-type]
    values = {}
    for key, value in table.items():
        if key not in types:
            raise ValueError(f"{where} has no setting {key!r}; there are {', '.join(types)}")
        wanted = types[key]
        if wanted in (Circuit, Data, Metrics):
            value = _section(wanted, value, f"[{key}]")
        elif type(value) is int and isinstance(1.0, wanted):
            value = float(value)
        allowed = wanted.__args__ if isinstance(wanted, UnionType) else (wanted,)
        if type(value) not in allowed or (type(value) is float and not math.isfinite(value)):
            raise ValueError(f"{key} must be of the type {allowed[0].__name__}, not {value!r}")
        values[key] = value
    try:
        return kind(**values)
    except TypeError as error:
        raise ValueError(f"{where} lacks {str(error).rpartition(': ')[2]}") from error
