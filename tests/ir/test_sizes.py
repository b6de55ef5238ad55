import operator

from hypothesis import given, settings
from hypothesis import strategies as st

from nativert.ir import sizes
from nativert.ir.sizes import Symbol

A, B = Symbol("a", least=1), Symbol("b", least=1)
ROW, COLUMN = Symbol("row", ceiling=A.size - 1), Symbol("column", ceiling=B.size * 4 - 1)
BINARY = {
    "+": (operator.add, operator.add),
    "-": (operator.sub, operator.sub),
    "*": (operator.mul, operator.mul),
    "min": (sizes.minimum, min),
    "max": (sizes.maximum, max),
    "<=": (sizes.at_most, operator.le),
    "==": (sizes.equal, operator.eq),
    "//": (operator.floordiv, operator.floordiv),
    "%": (operator.mod, operator.mod),
}
divisors = st.sampled_from([2, 3, 4, 8, A, B, ("*", B, 4), ("*", A, B), ("+", A, 1)])
trees = st.recursive(
    st.sampled_from([A, B, ROW, COLUMN, ("*", B, 4)]) | st.integers(-4, 9),
    lambda inner: (
        st.tuples(st.sampled_from(list(BINARY)[:-2]), inner, inner)
        | st.tuples(st.sampled_from(["//", "%"]), inner, divisors)
    ),
    max_leaves=8,
)


def fold(tree, leaf, side):
    if isinstance(tree, tuple):
        return BINARY[tree[0]][side](fold(tree[1], leaf, side), fold(tree[2], leaf, side))
    return leaf(tree) if isinstance(tree, Symbol) else tree


@settings(max_examples=1000, derandomize=True, deadline=None)
@given(trees, st.lists(st.integers(0, 40), min_size=4, max_size=4))
def test_simplifying_keeps_the_value_and_bounds_hold(tree, numbers):
    a, b = numbers[0] % 5 + 1, numbers[1] % 5 + 1
    values = {A: a, B: b, ROW: numbers[2] % a, COLUMN: numbers[3] % (4 * b)}
    size, expected = fold(tree, lambda symbol: symbol.size, 0), fold(tree, values.get, 1)
    assert sizes.evaluate(size, values.get) == expected
    assert sizes.substitute(size, values) == expected
    low, high = sizes.bounds(size)
    assert low <= expected <= min(high, sizes.evaluate(sizes.highest(size), values.get))


def test_undoing_a_reshape_gives_the_indices_back():
    width = B.size * 4
    flat = ROW.size * width + COLUMN.size
    assert (flat // width, flat % width) == (ROW.size, COLUMN.size)
    assert flat // 4 * 4 + flat % 4 == flat


def test_a_product_of_sums_divides_exactly():
    assert (A.size + 1) * (B.size + 2) * 6 // (B.size + 2) == A.size * 6 + 6
