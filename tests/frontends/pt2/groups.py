"""Groups of torch expressions that share their inputs, and makers of those inputs."""

from collections.abc import Callable
from dataclasses import dataclass

from tests.frontends.pt2.exporting import torch

INF, NAN = float("inf"), float("nan")

FLOATS = ("float32", "float64", "float16", "bfloat16")
NUMBERS = (*FLOATS, "int64", "int32", "int8", "uint8", "bool")
SOME = ("float32", "float16", "int32", "bool")


@dataclass(frozen=True)
class Group:
    """``inputs(n, dtype)`` makes the arguments, with ``n`` on the ``dynamic`` axes.

    An expression is left out for a dtype that torch refuses, but must work for the first.
    """

    inputs: Callable
    dtypes: tuple[str, ...]
    dynamic: tuple[tuple[int, ...], ...] | None
    cases: list[Callable]


def random(dtype, *shape):
    x = torch.randn(shape, dtype=torch.float64)
    if dtype.is_floating_point:
        return x.to(dtype)
    return x > 0 if dtype == torch.bool else (x * 4).long().to(dtype)


def edges(dtype):
    if dtype.is_floating_point:
        values = [NAN, INF, -INF, 0.0, -0.0, 1, -1, 0.5, -0.5, 2.5, -3.25, 1e-4, 30, -100]
        return torch.tensor(values, dtype=dtype)
    if dtype == torch.bool:
        return torch.tensor([False, True])
    return torch.tensor([0, 1, -1, 2, -3, 7, 100, -100]).to(dtype)


def edge_pairs(n, dtype):
    return edges(dtype)[:, None].clone(), edges(dtype)


def matrices(n, dtype):
    return random(dtype, n, 4, 6), random(dtype, n, 4, 6)


def named(names, call=lambda function, *args: function(*args), space=torch):
    def case(name):
        def run(*args):
            return call(getattr(space, name), *args)

        run.__name__ = name
        return run

    return [case(name) for name in names.split()]
