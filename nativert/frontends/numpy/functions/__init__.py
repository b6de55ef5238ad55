"""NumPy's functions over traced values. Importing this package fills the table."""

from nativert.frontends.numpy.functions import (
    creation,
    elementwise,
    indexing,
    joining,
    products,
    reductions,
    sorting,
    special,
    strides,
    ufuncs,
    views,
)

__all__ = [
    "creation",
    "elementwise",
    "indexing",
    "joining",
    "products",
    "reductions",
    "sorting",
    "special",
    "strides",
    "ufuncs",
    "views",
]
