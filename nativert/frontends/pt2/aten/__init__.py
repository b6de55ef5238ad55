"""Adapters from ATen's operators to `nativert.ops`. Importing a family registers it."""

from nativert.frontends.pt2.aten import (
    activations,
    arranging,
    complex_numbers,
    creation,
    indexing,
    layers,
    losses,
    pointwise,
    randomness,
    recorded,
    recurrent,
    reductions,
    sorting,
    spatial,
    views,
)

__all__ = [
    "activations",
    "arranging",
    "complex_numbers",
    "creation",
    "indexing",
    "layers",
    "losses",
    "pointwise",
    "randomness",
    "recorded",
    "recurrent",
    "reductions",
    "sorting",
    "spatial",
    "views",
]
