"""onnx's node cases with other sizes, values, attributes and opsets, all of them ordinary.

Where onnxruntime and onnx's reference agree on a result of the specified shape, nativert must not
give another.
"""

import warnings
from functools import cache
from random import Random

import numpy as np
import onnx
import onnxruntime
from onnx import helper
from onnx.reference import ReferenceEvaluator

import nativert
from tests.fuzz.harness import Child
from tests.fuzz.onnx_files import cases_by_operator, some_case, vary_inputs

RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")
NEWEST_OPSET = 23


def _borrow_attribute(rng, node, group):
    """One that another case of the operator has, or a value near the present one."""
    others = [a for case in group for a in case.model.graph.node[0].attribute]
    known = getattr(cases_by_operator()[2].get(node.op_type), "attributes", {})
    others += [a.default_value for a in known.values() if a.default_value.name]
    # A float that is cut to an integer may fall on either side of it.
    others = [a for a in others if a.name != "output_datatype"]
    if not others:
        return
    name = rng.choice(sorted({a.name for a in others}))
    value = helper.get_attribute_value(rng.choice([a for a in others if a.name == name]))
    if rng.random() < 0.5 and isinstance(value, int | float):
        value = value * 1.5 if isinstance(value, float) else rng.choice([0, 1, -1, value + 1])
    elif rng.random() < 0.5 and isinstance(value, list) and value and isinstance(value[0], int):
        value = [n + rng.choice([0, 0, 1, 2]) for n in value]
    kept = [a for a in node.attribute if a.name != name]
    del node.attribute[:]
    node.attribute.extend([*kept, *([helper.make_attribute(name, value)] if value != [] else [])])


def _other_arrays(rng, feeds):
    """Equal lengths stay equal, and short vectors, which tend to be settings, stay as they are."""
    numbers, lengths = np.random.default_rng(rng.getrandbits(32)), {}
    share = rng.choice([0, 0.3, 1])
    for name, x in feeds.items():
        if not isinstance(x, np.ndarray) or x.dtype.kind not in "biuf" or not x.size:
            continue
        is_setting = x.ndim <= 1 and x.size <= 8 and not lengths.keys() >= {*x.shape, *x.shape[:1]}
        if is_setting or x.ndim == 0:
            nudge = numbers.integers(-1, 2, x.shape) * (numbers.random(x.shape) < 0.15)
            feeds[name] = np.asarray(
                x + nudge if x.dtype.kind == "i" else x * (1 + nudge / 4.3), x.dtype
            )
            continue
        for n in x.shape:
            lengths.setdefault(n, rng.choice([1, 2, 3, 4, 7, 18]) if rng.random() < share else n)
        shape = [lengths[n] for n in x.shape]
        if x.dtype.kind == "f" and np.isfinite(x).all():
            feeds[name] = numbers.uniform(x.min(), x.max(), shape).astype(x.dtype)
        else:
            feeds[name] = numbers.choice(x.ravel(), shape)


def _declare(model, feeds):
    for info in model.graph.input:
        if isinstance(x := feeds.get(info.name), np.ndarray):
            kind = helper.np_dtype_to_tensor_dtype(x.dtype)
            info.CopyFrom(helper.make_tensor_value_info(info.name, kind, x.shape))


def case(seed):
    rng = Random(seed)
    model, feeds, group = some_case(rng)
    for _ in range(rng.choice([0, 1, 1, 2, 3])):
        _borrow_attribute(rng, model.graph.node[0], group)
    _other_arrays(rng, feeds)
    _declare(model, feeds)
    for info in model.graph.output:
        info.ClearField("type")
    for opset in model.opset_import:
        if not opset.domain and rng.random() < 0.5:
            opset.version = rng.randint(7, NEWEST_OPSET)
    vary_inputs(rng, model, feeds)
    return model, feeds


def _agree(actual, expected, tolerance):
    if isinstance(expected, list):
        is_alike = isinstance(actual, list) and len(actual) == len(expected)
        return is_alike and all(
            _agree(*pair, tolerance) for pair in zip(actual, expected, strict=True)
        )
    actual, expected = np.asarray(actual), np.asarray(expected)
    if actual.shape != expected.shape:
        return False
    if expected.dtype.kind != "f":
        return np.array_equal(actual, expected)
    tolerance *= 50 if expected.dtype == np.float16 else 1
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1e-3)
    return np.allclose(actual, expected, tolerance, tolerance * float(scale), equal_nan=True)


def agreed(seed):
    """The peers' result, if they have one."""
    (model, feeds), options = case(seed), onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    onnxruntime.set_default_logger_severity(4)
    _declare(model, feeds)
    with warnings.catch_warnings(action="ignore"):
        inferred = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
        reference = ReferenceEvaluator(model).run(None, feeds)
    result = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)
    # Both pad a dilated pooling window too little under auto_pad, and so break onnx's own shapes.
    for info, x in zip(inferred.graph.output, result, strict=True):
        lengths = zip(info.type.tensor_type.shape.dim, getattr(x, "shape", ()), strict=False)
        if any(dim.HasField("dim_value") and dim.dim_value != n for dim, n in lengths):
            return None
    return result if _agree(reference, result, 1e-4) else None


@cache
def _peers():
    """They have a process of their own, as a crash of theirs is no finding."""
    return Child(patience=20)


def attempt(seed):
    model, feeds = case(seed)
    if model.graph.node[0].op_type.startswith(RANDOM):
        return "not compared"
    ran, expected = _peers().call(agreed, seed)
    if not ran or expected is None:
        return "not compared"
    try:
        with nativert.load(model.SerializeToString(), debug=True, cache=False) as loaded:
            actual = [*loaded.run(feeds).values()]
    except nativert.InputError:  # the peers overlook some settings that the specification forbids
        return "refused"
    assert _agree(actual, expected, 4e-4), f"{onnx.printer.to_text(model.graph.node[0])} differs"
    return "right"
