"""Objectives and leaves, as typed in a command or a study file."""

from sumwise import leaves, objectives, patches
from sumwise.checks import whole_numbers


def parse_objective(text: str, scaled_to: tuple[int, ...] | None = None) -> objectives.Objective:
    """With `scaled_to`, sizes are for 28 x 28 and are scaled to an image of that shape."""

    def size(word: str) -> tuple[int, int]:
        height, _, width = word.partition("x")
        p, q = whole_numbers("size", [int(height), int(width or height)])
        return (patches.scaled(p, scaled_to), patches.scaled(q, scaled_to)) if scaled_to else (p, q)

    try:
        match text.lower().replace(",", ":").split(":"):
            case ["likelihood"]:
                return objectives.MaximumLikelihood()
            case ["pseudolikelihood"]:
                return objectives.Pseudolikelihood()
            case ["uniform", patch]:
                return objectives.Conditional(patches.Uniform(size(patch)))
            case ["grid", cell, keep]:
                return objectives.Conditional(patches.Grid(size(cell), float(keep)))
            case ["drifting", patch]:
                return objectives.Conditional(patches.Drifting(size(patch)))
            case ["blend", share, *rest] if rest:
                return objectives.Blend(parse_objective(":".join(rest), scaled_to), float(share))
            case ["bisection", lines]:
                return objectives.Conditional(patches.Bisection(int(lines)))
    except ValueError as error:
        raise ValueError(f"cannot use the objective {text!r}: {error}") from error
    raise ValueError(
        "the objective must be likelihood, pseudolikelihood, uniform:SIZE, grid:SIZE:KEEP, "
        f"bisection:LINES, drifting:SIZE or blend:SHARE:OBJECTIVE, not {text!r}"
    )


def parse_leaf(text: str) -> leaves.Leaf:
    try:
        match text.lower().split(":"):
            case ["categorical", count]:
                return leaves.Categorical(int(count))
            case ["logistic", levels]:
                return leaves.DiscretisedLogistic(int(levels))
            case ["logistic", levels, free]:
                return leaves.DiscretisedLogistic(int(levels), float(free))
            case ["binomial", trials]:
                return leaves.Binomial(int(trials))
            case ["gaussian", min_std]:
                return leaves.Gaussian(float(min_std))
            case ["gaussian" | "bernoulli" | "poisson" | "gamma" as name]:
                return leaves.Leaf.families[name.title()]()
    except ValueError as error:
        raise ValueError(f"cannot use the leaf {text!r}: {error}") from error
    raise ValueError(
        "the leaf must be logistic:LEVELS[:FREE], categorical:COUNT, binomial:TRIALS, bernoulli, "
        f"gaussian[:MIN_STD], poisson or gamma, not {text!r}"
    )


def parse_counts(name: str, text: str) -> tuple[int, ...]:
    try:
        counts = tuple(map(int, text.split(",")))
    except ValueError:
        raise ValueError(f"{name} must be whole numbers such as 4 or 4,1, not {text!r}") from None
    return whole_numbers(name, counts)
