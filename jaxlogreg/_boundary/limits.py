"""Refusing requests that cannot fit in memory, from their shapes alone and before anything is allocated.

The limits are fixed, so that a call that works on one machine is not refused on another.
"""

import math

MOST_HESSIAN_PARAMETERS = 1 << 14
MOST_PARAMETERS = 1 << 27
MOST_NUMBERS = 1 << 30
# However few its parameters, a member of a batch costs about this many numbers while it is solved.
_LEAST_PER_MEMBER = 32


def check_hessian(user: str, parameters: int, remedy: str) -> None:
    """`user` names what needs a whole Hessian, as `'solver="newton"'` does. `remedy` is a sentence."""
    if parameters > MOST_HESSIAN_PARAMETERS:
        raise ValueError(
            f"{user} needs a Hessian of {parameters:,} x {parameters:,} ({_size(parameters**2)}); "
            f"the limit is {MOST_HESSIAN_PARAMETERS:,} parameters. {remedy}"
        )


def check_size(what: str, shape: tuple[int, ...], remedy: str) -> None:
    """`what` names an array of this shape, as "The history" does. `remedy` is a sentence."""
    if (numbers := math.prod(shape)) > MOST_NUMBERS:
        raise ValueError(
            f"{what} would hold {' x '.join(f'{size:,}' for size in shape)} numbers ({_size(numbers)}); "
            f"the limit is {_size(MOST_NUMBERS)}. {remedy}"
        )


def check_fits(members: int, outputs: int, d: int) -> None:
    """A batch of models, each with `outputs` logits and `d` columns."""
    if (parameters := outputs * (1 + d)) > MOST_PARAMETERS:
        classes = f" and {outputs:,} classes" if outputs > 1 else ""
        raise ValueError(
            f"X's {d:,} columns{classes} make {parameters:,} parameters ({_size(parameters)}, of which a "
            f"solver keeps many copies); the limit is {MOST_PARAMETERS:,}. Drop empty and rare columns"
            + (", or merge classes." if classes else ".")
        )
    check_size(
        f"A batch of {members:,} fits",
        (members, max(parameters, _LEAST_PER_MEMBER)),
        "Use fewer strengths, targets, folds or replicates in one call.",
    )


def _size(numbers: int) -> str:
    return f"{8 * numbers / 2**30:,.1f} GiB"
