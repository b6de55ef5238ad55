"""What is past a limit is refused in a process with little memory, and the rest is not."""

import zipfile

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import nativert
from nativert import limits, ops
from tests.frontends.pt2.archives import Builder, symbol
from tests.fuzz.harness import Child
from tests.model.models import from_text, source

X = np.ones(3, "float32")


def functions(depth, calls):
    bodies = [
        f'<domain: "own", opset_import: ["own": 1]> f{i} (x) => (y{calls}) {{ y0 = own.f{i + 1}(x) '
        + " ".join(f"y{n + 1} = own.f{i + 1}(y{n})" for n in range(calls))
        + "}"
        for i in range(depth)
    ]
    last = f'<domain: "own", opset_import: ["": 20]> f{depth} (x) => (y) {{ y = Neg(x) }}'
    text = " ".join(["g (float[3] x) => (float[3] y) { y = own.f0(x) }", *bodies, last])
    return nativert.load(from_text(text))(X)


def branches(depth):
    def inside(x, left):
        if not left:
            return x + 1
        return ops.cond(ops.sum(x) > -left, lambda: [inside(x, left - 1)], lambda: [x])[0]

    return nativert.load(source(lambda x: inside(x, depth), x=(3,)))(X)


def axes(count):
    return nativert.load(source(lambda x: ops.reshape(x, [3, *[1] * (count - 1)]) + 1, x=(3,)))(X)


def folded(length):
    def function(x):
        return x + ops.sum(ops.arange(0, length, 1, "f4"))

    return nativert.load(source(function, x=(3,)))(X)


def sparse(length):
    model = onnx.load_from_string(from_text("g (float[3] x) => (float[3] y) { y = Max(x, w) }"))
    parts = numpy_helper.from_array(X[:1], "w"), numpy_helper.from_array(np.array([0]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [length, 1]))
    return nativert.load(model)(X)


def archive(**options):
    builder = Builder(**options)
    builder.input("x", [symbol("s0")])
    builder.call("y", "x", "aten.neg.default", self="x")
    return builder


def repeated_weight(length):
    builder = archive()
    builder.store("w", X, strides=[0])
    builder.tensors["w"]["sizes"] = [{"as_int": length}]
    return nativert.load(builder.archive("y"))(X)


def deflated(length):
    content = archive(entries={"extra/notes": "a"}).archive("y", compression=zipfile.ZIP_DEFLATED)
    at = content.rindex(b"PK\x01\x02") + 24  # the last entry's stated size
    return nativert.load(content[:at] + length.to_bytes(4, "little") + content[at + 4 :])(X)


def powers(base, count):
    return nativert.load(
        archive(guards=["(" * count + base + "**16)" * count + " > 0"]).archive("y")
    )(X)


def attempt(function, *arguments):
    try:
        function(*arguments)
    except nativert.Error as error:
        return str(error)
    return "ran"


@pytest.fixture(scope="module")
def child():
    with Child() as child:
        yield child


@pytest.mark.parametrize(
    ("function", "below", "past", "words"),
    [
        (functions, (limits.MOST_NESTING - 2, 0), (2000, 0), "functions in functions"),
        (functions, (4, 1), (40, 1), "with functions expanded"),
        (branches, (limits.MOST_NESTING,), (2000,), "blocks in blocks"),
        (axes, (limits.MOST_AXES,), (limits.MOST_AXES + 1,), "axes: 65 is more"),
        (folded, (5000,), (2**40,), "the bytes of a constant"),
        (folded, (3,), (2**60,), "no array can have the shape"),
        (sparse, (5000,), (2**40,), "sparse tensor 'w'"),
        (repeated_weight, (5000,), (2**40,), "the tensor 'layer.w'"),
        (deflated, (1,), (2**31,), "the extra files"),
        (powers, ("2", 1), ("2", 50), "128 bits"),
        (powers, ("L['x'].size()[0]", 1), ("L['x'].size()[0]", 50), "factors of a formula"),
    ],
)
def test_a_limit(child, function, below, past, words):
    assert child.call(attempt, function, *below) == (True, "ran")
    returned, message = child.call(attempt, function, *past)
    assert returned and words in message, message


def test_the_primitives_of_a_graph_are_counted(monkeypatch):
    monkeypatch.setattr(limits, "MOST_PRIMITIVES", 10)
    with pytest.raises(nativert.UnsupportedError, match=r"primitives: .* limit of 10"):
        functions(4, 1)


def clamped_by_overflowing_arithmetic(x):
    (n,) = x.shape
    return ops.gather(x, [ops.minimum(ops.iota(n) * n * 2**30, n - 1)])


def sliced_from_an_array_too_large_to_index(x):
    (n,) = x.shape
    huge = ops.flatten(ops.broadcast_to(x, (n, n, n, n)))
    return ops.narrow(ops.minimum(ops.iota(huge.size), 5), 0, huge.size - 9, 9)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (clamped_by_overflowing_arithmetic, [0, 4, 4, 4, 4]),
        (sliced_from_an_array_too_large_to_index, [5] * 9),
    ],
)
def test_a_run_whose_indices_could_overflow_is_refused(function, expected):
    model = nativert.load(source(function, x=("n",)))
    assert model(np.arange(5, dtype="float32")).tolist() == expected
    with pytest.raises(nativert.MemoryLimitError, match="check the sizes"):
        model(np.zeros(100_000, "float32"))
