import numpy as np
import pytest

from nativert.frontends.mutable import Mutable
from nativert.ir.oracle import evaluate
from nativert.ir.tracing import Argument, trace

VIEWS = {
    "reshape": (lambda t: t.reshape([-1, 2]).select(1, -1), lambda a: a.reshape(-1, 2)[:, -1]),
    "transpose": (
        lambda t: t.transpose([2, 0, 1]).slice(0, 1, None),
        lambda a: a.transpose(2, 0, 1)[1:],
    ),
    "steps": (lambda t: t.slice(2, None, None, -2).slice(0, 1, 3), lambda a: a[1:3, :, ::-2]),
    "diagonal": (lambda t: t.diagonal(1, 0, 2), lambda a: np.einsum("iji->ji", a[:, :, 1:4])),
    "bitcast": (lambda t: t.bitcast(np.dtype("u8")).select(0, 1), lambda a: a.view("u8")[1]),
}


@pytest.mark.parametrize("name", VIEWS)
@pytest.mark.parametrize("axes", [(3, 4, 6), ("a", "b", 6)])
def test_a_write_through_a_view_reaches_its_aliases(name, axes):
    view, reference = VIEWS[name]
    data = np.arange(72).reshape(3, 4, 6)

    def function(x):
        base = Mutable.of(x)
        alias, seen = base.transpose([1, 0, 2]), view(base)
        seen.write(seen.read() * 3 + 100)
        assert seen.storage is alias.storage
        return {"alias": alias.read()}

    (result,) = evaluate(trace(function, [Argument("x", data, axes)]), [data])
    reference(data)[...] = reference(data) * 3 + 100
    np.testing.assert_array_equal(result, data.transpose(1, 0, 2))
