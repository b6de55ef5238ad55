"""The linear models, support vector machines and feature operators of ai.onnx.ml."""

import numpy as np
import pytest
from onnx import numpy_helper

from nativert import ExecutionError, ModelError
from tests.frontends.onnx.classical import rows, single
from tests.frontends.onnx.harness import assert_like_onnxruntime, normal, run

X, WHOLE = normal(19, 5), rows(19, np.int64)


def floats(count):
    return normal(count).tolist()


def linear(count, labels, transform):
    return {
        "coefficients": floats(5 * count),
        "intercepts": floats(count),
        "classlabels_ints": labels,
        "post_transform": transform,
    }


def machine(counts, kernel="RBF"):
    classes, vectors = len(counts), sum(counts)
    return {
        "vectors_per_class": counts,
        "support_vectors": floats(5 * vectors),
        "coefficients": floats((classes - 1) * vectors),
        "rho": (normal(classes * (classes - 1) // 2) / 9).tolist(),
        "classlabels_ints": range(10, 10 + classes),
        "kernel_type": kernel,
        "kernel_params": [0.1, 0.5, 3.0],
    }


def support(kernel):
    return {
        "n_supports": 7,
        "support_vectors": floats(35),
        "coefficients": floats(7),
        "rho": [0.2],
        "kernel_type": kernel,
        "kernel_params": [0.1, 0.5, 3.0],
    }


TENSORS = {
    "opset": 4,
    "keys_tensor": numpy_helper.from_array(np.float64([1, np.nan, -0.5])),
    "values_tensor": numpy_helper.from_array(np.float64([4, 5, 6])),
    "default_tensor": numpy_helper.from_array(np.float64([9])),
}
CASES = [
    ("LinearRegressor", [X], {"coefficients": floats(10), "intercepts": floats(2), "targets": 2}),
    ("LinearRegressor", [X], {"coefficients": floats(5)}),
    ("LinearClassifier", [X], linear(3, [5, 2, 9], "SOFTMAX")),
    ("LinearClassifier", [WHOLE], linear(2, [5, 2], "LOGISTIC")),
    ("LinearClassifier", [X[0]], linear(3, [5, 2, 9], "NONE")),
    *(("LinearClassifier", [X], linear(1, [5, 2], t)) for t in ("NONE", "LOGISTIC", "SOFTMAX")),
    *(("SVMRegressor", [X], support(k)) for k in ("LINEAR", "POLY", "RBF", "SIGMOID")),
    ("SVMRegressor", [X], {**support("RBF"), "one_class": 1}),
    ("SVMClassifier", [X], machine([3, 4])),
    ("SVMClassifier", [X], machine([3, 1, 4, 2], "POLY")),
    ("SVMClassifier", [X], {**machine([3, 4]), "prob_a": [-2.0], "prob_b": [0.1]}),
    ("Scaler", [X], {"offset": floats(5), "scale": floats(5)}),
    ("Scaler", [WHOLE], {"offset": [0.5], "scale": [3.0]}),
    ("Scaler", [X.astype(np.float64) + 1e7], {"offset": [1e7], "scale": [3.0]}),
    *(("Normalizer", [X * (X[:, :1] > 0)], {"norm": norm}) for norm in ("MAX", "L1", "L2")),
    ("Imputer", [rows()], {"imputed_value_floats": floats(5), "replaced_value_float": np.nan}),
    ("Imputer", [WHOLE], {"imputed_value_int64s": [7], "replaced_value_int64": -1}),
    ("Binarizer", [X], {"threshold": 0.3}),
    ("ArrayFeatureExtractor", [X, np.int64([4, 0, 0])], {}),
    ("ArrayFeatureExtractor", [WHOLE[0], np.int64([[4], [1]])], {}),
    ("FeatureVectorizer", [X, X + 1, X + 2], {"inputdimensions": [5, 2, 7]}),
    ("OneHotEncoder", [WHOLE], {"cats_int64s": [1, -2, 0]}),
    ("OneHotEncoder", [X], {"cats_int64s": range(-5, 5), "zeros": 0}),
    ("LabelEncoder", [WHOLE], {"keys_int64s": [1, -2, 0, 1], "values_floats": floats(4)}),
    ("LabelEncoder", [rows(dtype=np.float64)], TENSORS),
]


@pytest.mark.parametrize(("op_type", "inputs", "attributes"), CASES, ids=[c[0] for c in CASES])
def test_numbers_run_natively_like_onnxruntime(op_type, inputs, attributes):
    assert_like_onnxruntime(*single(op_type, *inputs, **attributes))


def test_strings_are_still_encoded():
    model, feeds = single("LabelEncoder", WHOLE, keys_int64s=[1, 0], values_strings=["a", "b"])
    assert_like_onnxruntime(model, feeds, host_ops=True)


def test_an_unknown_category_fails_the_run_if_zeros_are_not_allowed():
    with pytest.raises(ExecutionError, match="none of its categories"):
        run(*single("OneHotEncoder", WHOLE, cats_int64s=[0, 1], zeros=0))


@pytest.mark.parametrize(
    ("op_type", "attributes", "message"),
    [
        ("LinearRegressor", {"coefficients": floats(5), "targets": 2**40}, "equal rows"),
        ("LinearClassifier", linear(3, [1, 2], "NONE"), "3 classes, but 2 labels"),
        ("LinearClassifier", linear(2, [1, 2], "CUBE"), "post_transform must be"),
        ("SVMRegressor", {**support("RBF"), "n_supports": 5}, "5 coefficients; got 7"),
        ("SVMClassifier", {**machine([3, 4]), "vectors_per_class": [9, -2]}, "a count for each"),
        ("SVMClassifier", {**machine([3, 4]), "rho": [1.0, 2.0]}, "1 rho; got 2"),
        ("FeatureVectorizer", {"inputdimensions": [2**40]}, "inputdimensions"),
        ("LabelEncoder", {"keys_floats": [1.0], "values_int64s": [1, 2]}, "1 keys and 2 values"),
    ],
)
def test_attributes_that_do_not_fit_are_refused(op_type, attributes, message):
    with pytest.raises(ModelError, match=message):
        run(*single(op_type, X, **attributes))
