"""The linear models and support vector machines of ai.onnx.ml, and what all its predictors share.

The specification leaves classifiers with two classes open. They follow onnxruntime.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from onnx import TensorProto, helper

from nativert import limits, ops
from nativert.frontends.onnx import hosting
from nativert.frontends.onnx.registry import Declined, onnx_op
from nativert.frontends.onnx.values import Value, one_of
from nativert.ir.dtypes import Data
from nativert.ir.graph import Array
from nativert.ir.tracing import describe, located
from nativert.ops import classifiers
from nativert_executor.errors import ModelError

ml_op = partial(onnx_op, domain="ai.onnx.ml")

TRANSFORMS: dict[str, Callable[[Array], Array]] = {
    "NONE": lambda scores: scores,
    "SOFTMAX": ops.softmax,
    "LOGISTIC": ops.sigmoid,
    "SOFTMAX_ZERO": classifiers.softmax_of_nonzero,
    "PROBIT": classifiers.probit,
}
"""In the order of TreeEnsemble's codes."""


def expect(condition: object, fault: str) -> None:
    """Blames the model for ``fault`` unless the condition holds."""
    if not condition:
        raise ModelError(located(fault))


def as_rows(x: Array, dtype: type = np.float32) -> Array:
    """``[rows, features]``. A vector is one row."""
    ops.require(x.ndim in (1, 2), f"its input must have 1 or 2 axes; got {describe(x.shape)}")
    return ops.cast(x if x.ndim == 2 else ops.unsqueeze(x, 0), dtype)


def transformed(scores: Array, name: str) -> Array:
    """Applies a ``post_transform``. As in onnxruntime, only PROBIT changes a single column."""
    transform = TRANSFORMS[one_of("post_transform", name, *TRANSFORMS)]
    return scores if scores.shape[1] == 1 and name != "PROBIT" else transform(scores)


def both_classes(score: Array, post_transform: str, *, is_probability: bool) -> Array:
    """Two transformed columns from the second class's. As in onnxruntime, softmax is skipped."""
    first = 1 - score if is_probability and post_transform != "LOGISTIC" else -score
    scores = ops.where(ops.iota(2) > 0, score, first)
    is_softmax = post_transform in ("SOFTMAX", "SOFTMAX_ZERO")
    return scores if is_softmax else transformed(scores, post_transform)


def labelled(chosen: Array, labels: Sequence[int] | Sequence[str]) -> Value:
    """The label at each position. Strings take a host step."""
    if not isinstance(labels[0], str):
        return ops.gather(ops.constant(labels, np.int64), [ops.cast(chosen, np.int64)])
    words, type_ = (
        np.array(labels, object),
        helper.make_tensor_type_proto(TensorProto.STRING, [None]),
    )
    return hosting.call(lambda at: [words.take(at)], [chosen], [type_], "its labels are strings")[0]


def _matrix(name: str, values: Sequence[float], rows: int) -> Data:
    fits = rows > 0 and values and len(values) % rows == 0
    expect(fits, f"its {len(values)} {name} do not make {rows} equal rows")
    return np.array(values, np.float32).reshape(rows, -1)


def _vector(name: str, values: Sequence[float], length: int) -> Array:
    expect(len(values) == length, f"it needs {length} {name}; got {len(values)}")
    return ops.constant(values, np.float32)


def _linear(x: Array, coefficients: Sequence[float], offsets: Sequence[float], count: int) -> Array:
    weights = ops.constant(_matrix("coefficients", coefficients, count))
    return ops.linear(
        as_rows(x), weights, _vector("intercepts", offsets, count) if offsets else None
    )


@ml_op("LinearRegressor")
def linear_regressor(
    x: Array,
    *,
    coefficients: Sequence[float] = (),
    intercepts: Sequence[float] = (),
    targets: int = 1,
    post_transform: str = "NONE",
) -> Array:
    return transformed(_linear(x, coefficients, intercepts, targets), post_transform)


@ml_op("LinearClassifier")
def linear_classifier(
    x: Array,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    multi_class: int = 0,  # says only how it was trained
    post_transform: str = "NONE",
) -> tuple[Value, Array]:
    labels = classlabels_strings or classlabels_ints
    count = len(intercepts or labels)
    scores = _linear(x, coefficients, intercepts, count)
    if count > 1:
        expect(len(labels) == count, f"it has {count} classes, but {len(labels)} labels")
        return labelled(ops.argmax(scores, 1), labels), transformed(scores, post_transform)
    chosen = ops.flatten(scores) > 0
    if len(labels) == 2:
        return labelled(chosen, labels), both_classes(scores, post_transform, is_probability=True)
    labels = ("0", "1") if classlabels_strings else (0, 1)
    return labelled(chosen, labels), transformed(scores, post_transform)


def _similarities(x: Array, vectors: Data, kernel: str, parameters: Sequence[float]) -> Array:
    """``[rows, vectors]``: the kernel function of each row and each support vector."""
    expect(len(parameters) in (0, 3), f"it needs 3 kernel_params; got {len(parameters)}")
    gamma, offset, degree = parameters or (0.0, 0.0, 0.0)
    x, points = as_rows(x), ops.constant(np.ascontiguousarray(vectors.T))
    message = f"it needs {vectors.shape[1]} features; got rows of shape {describe(x.shape)}"
    x = ops.with_shape(x, (x.shape[0], ops.same_size(x.shape[1], vectors.shape[1], message)))
    match one_of("kernel_type", kernel, "LINEAR", "POLY", "RBF", "SIGMOID"):
        case "RBF":
            return ops.exp(classifiers.squared_distances(x, points) * -gamma)
        case "POLY":
            return ops.power(ops.matmul(x, points) * gamma + offset, degree)
        case "SIGMOID":
            return ops.tanh(ops.matmul(x, points) * gamma + offset)
    return ops.matmul(x, points)


@ml_op("SVMRegressor")
def svm_regressor(
    x: Array,
    *,
    coefficients: Sequence[float] = (),
    support_vectors: Sequence[float] = (),
    n_supports: int = 0,
    rho: Sequence[float] = (),
    kernel_type: str = "LINEAR",
    kernel_params: Sequence[float] = (),
    one_class: int = 0,
    post_transform: str = "NONE",  # which onnxruntime does not apply
) -> Array:
    if n_supports:
        vectors = _matrix("support_vectors", support_vectors, n_supports)
        _vector("coefficients", coefficients, n_supports)
        x = _similarities(x, vectors, kernel_type, kernel_params)
    score = _linear(x, coefficients, (), 1) + _vector("rho", rho, 1)
    return ops.where(score > 0, ops.as_array(1, score.dtype), -1) if one_class else score


def _pair_weights(coefficients: Data, counts: Sequence[int]) -> Data:
    """``[vectors, pairs]``, from libsvm's row for each opponent of a vector's own class."""
    first, second = np.triu_indices(len(counts), 1)
    owners = np.repeat(np.arange(len(counts)), counts)[:, None]
    against_first, against_second = coefficients.T[:, first], coefficients.T[:, second - 1]
    return np.where(owners == first, against_second, np.where(owners == second, against_first, 0))


@ml_op("SVMClassifier")
def svm_classifier(
    x: Array,
    *,
    coefficients: Sequence[float] = (),
    support_vectors: Sequence[float] = (),
    vectors_per_class: Sequence[int] = (),
    rho: Sequence[float] = (),
    prob_a: Sequence[float] = (),
    prob_b: Sequence[float] = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    kernel_type: str = "LINEAR",
    kernel_params: Sequence[float] = (),
    post_transform: str = "NONE",
) -> tuple[Value, Array]:
    if not any(vectors_per_class):
        raise Declined("it has no support vectors")
    labels = classlabels_strings or classlabels_ints
    classes, count = len(labels), sum(vectors_per_class)
    is_counted = len(vectors_per_class) == classes > 1 and min(vectors_per_class) >= 0
    expect(is_counted, f"its vectors_per_class must be a count for each of its {classes} labels")
    pairs = classes * (classes - 1) // 2
    vectors, offsets = (
        _matrix("support_vectors", support_vectors, count),
        _vector("rho", rho, pairs),
    )
    duals = _matrix("coefficients", coefficients, classes - 1)
    expect(duals.shape[1] == count, f"it needs {count} coefficients a row; got {duals.shape[1]}")
    limits.within_growth(4 * count * pairs, duals.nbytes, located("the weights of its pairs"))
    weights = ops.constant(_pair_weights(duals, vectors_per_class))
    scores = ops.matmul(_similarities(x, vectors, kernel_type, kernel_params), weights) + offsets
    label = labelled(classifiers.most_wins(scores, classes), labels)
    if prob_a or prob_b:
        odds = scores * _vector("prob_a", prob_a, pairs) + _vector("prob_b", prob_b, pairs)
        scores = classifiers.coupled(ops.clip(ops.sigmoid(-odds), 1e-7, 1 - 1e-7), classes)
    elif classes == 2:
        return label, both_classes(scores, post_transform, is_probability=post_transform != "NONE")
    return label, transformed(scores, post_transform)
