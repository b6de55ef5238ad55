"""onnx's own node cases, with odd attributes, constants, shapes and types, or damaged bytes."""

from functools import cache
from random import Random

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper

from tests.frontends.onnx.harness import node_cases
from tests.fuzz.damage import ODD_FLOATS, ODD_INTEGERS, damaged_bytes, damaged_list, outcome


@cache
def cases_by_operator():
    groups = {}
    for name, case in sorted(node_cases().items()):
        # A loop may rightly run for ever once its count or its condition is damaged.
        nodes = case.model.graph.node
        if "expanded" not in name and all(node.op_type != "Loop" for node in nodes):
            groups.setdefault(nodes[0].op_type, []).append(case)
    # Operators with more attributes and inputs have more to get wrong.
    firsts = [cases[0].model.graph.node[0] for cases in groups.values()]
    schemas = {schema.name: schema for schema in onnx.defs.get_all_schemas()}
    shares = [len(schemas[node.op_type].attributes) + len(node.input) for node in firsts]
    return [*groups.values()], shares, schemas


def _attribute(rng, model, feeds):
    node = rng.choice(model.graph.node)
    known = getattr(cases_by_operator()[2].get(node.op_type), "attributes", None)
    if not known:
        return _values(rng, model, feeds)
    name = rng.choice(sorted(known))
    old = next((a for a in node.attribute if a.name == name), AttributeProto())
    kind = known[name].type.name if rng.random() < 0.95 else rng.choice(["INT", "INTS", "FLOAT"])
    integers = damaged_list(rng, old.ints or [1] * rng.choice([1, 2, 2, 4]), ODD_INTEGERS)
    value = {
        "INT": rng.choice(ODD_INTEGERS),
        "INTS": integers or [0],
        "FLOAT": rng.choice(ODD_FLOATS),
        "FLOATS": damaged_list(rng, old.floats, ODD_FLOATS) or [0.0],
    }.get(kind, rng.choice(["", "VALID", "SAME_LOWER", "reflect", "é"]))
    if old.name:
        node.attribute.remove(old)
    node.attribute.append(helper.make_attribute(name, value))
    return None


def _change_input(rng, model, feeds, change):
    tensors = [x for x in model.graph.input if isinstance(feeds.get(x.name), np.ndarray)]
    if tensors:
        info = rng.choice(tensors)
        with np.errstate(all="ignore"):
            x = feeds[info.name] = np.asarray(change(feeds[info.name]))
        kind = helper.np_dtype_to_tensor_dtype(x.dtype)
        info.CopyFrom(helper.make_tensor_value_info(info.name, kind, x.shape))


def _values(rng, model, feeds):
    def change(x):
        if x.size and x.dtype.kind in "iuf":
            x, odd = x.copy(), ODD_FLOATS if x.dtype.kind == "f" else ODD_INTEGERS
            x.flat[rng.randrange(x.size)] = np.array(rng.choice(odd)).astype(x.dtype)
        return x

    _change_input(rng, model, feeds, change)


def _shape(rng, model, feeds):
    def change(x):
        shape = damaged_list(rng, x.shape, [0, 1, 1, 2, 3, 5, 8])
        return np.resize(x, shape) if np.prod(shape) < 10**5 and x.size else x

    _change_input(rng, model, feeds, change)


def _type(rng, model, feeds):
    to = rng.choice(["bool", "uint8", "int32", "int64", "float16", "float32", "float64"])
    _change_input(rng, model, feeds, lambda x: x.astype(to) if x.dtype.kind in "biuf" else x)


def _wiring(rng, model, feeds):
    node = rng.choice(model.graph.node)
    names = rng.choice([node.input, node.input, node.output])
    names[:] = damaged_list(rng, names, ["", "other", *node.input])
    if rng.random() < 0.3:
        model.opset_import[0].version = rng.randint(0, 30)


def some_case(rng):
    """A copy of one of onnx's models, its feeds, and all the cases of its operator."""
    groups, shares, _ = cases_by_operator()
    (group,), model = rng.choices(groups, shares), onnx.ModelProto()
    chosen = rng.choice(group)
    model.CopyFrom(chosen.model)
    feeds = {
        info.name: numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x
        for info, x in zip(model.graph.input, chosen.data_sets[0][0], strict=False)
    }
    feeds = {name: np.asarray(x) if isinstance(x, np.generic) else x for name, x in feeds.items()}
    return model, feeds, group


def vary_inputs(rng, model, feeds):
    """Turns some inputs into weights, and gives others symbolic sizes."""
    for info in [x for x in model.graph.input if isinstance(feeds.get(x.name), np.ndarray)]:
        if rng.random() < (0.5 if feeds[info.name].dtype.kind == "i" else 0.15):
            model.graph.initializer.append(numpy_helper.from_array(feeds.pop(info.name), info.name))
            model.graph.input.remove(info)
        elif rng.random() < 0.4:
            for axis, dim in enumerate(info.type.tensor_type.shape.dim):
                dim.dim_param = f"{info.name}{axis}"


def case(seed):
    """The model and its feeds."""
    rng = Random(seed)
    model, feeds, _ = some_case(rng)
    for change in rng.choices(
        [_attribute, _values, _shape, _type, _wiring],
        [6, 4, 5, 1, 1],
        k=rng.choice([0, 1, 1, 1, 2]),
    ):
        change(rng, model, feeds)
    vary_inputs(rng, model, feeds)
    return model, feeds


def attempt(seed):
    (model, feeds), rng = case(seed), Random(f"bytes {seed}")
    content = model.SerializeToString()
    return outcome(damaged_bytes(rng, content) if rng.random() < 0.25 else content, feeds)
