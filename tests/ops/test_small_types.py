"""Types of 8 bits or fewer convert as ml_dtypes converts them."""

import ml_dtypes
import numpy as np
import pytest

from nativert.ir.oracle import evaluate
from nativert.ops import small_types
from tests.native import traced

FLOATS = "float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float6_e2m3fn float4_e2m1fn"


@pytest.mark.parametrize("name", FLOATS.split())
def test_floats_round_at_and_beside_every_tie(name):
    dtype = np.dtype(getattr(ml_dtypes, name))
    values = np.arange(256, dtype=np.uint8).view(dtype).astype(np.float32)
    values = np.unique(values[np.isfinite(values)])
    edges = np.concatenate([values, (values[1:] + values[:-1]) / 2, values * np.float32(1.25)])
    x = np.concatenate([edges, np.nextafter(edges, 1e9), np.nextafter(edges, -1e9)])
    x = np.append(x, np.float32([-0.0, np.inf, -np.inf, 1e38]))

    def there_and_back(x):
        narrow = small_types.narrow_floats(x, dtype, saturate=False)
        return narrow, small_types.widen(narrow)

    narrow, wide = evaluate(traced(there_and_back, [x]), [x])
    expected = x.astype(dtype).astype(np.float32)
    np.testing.assert_array_equal(narrow.astype(np.float32), expected)
    np.testing.assert_array_equal(wide, expected)
    np.testing.assert_array_equal(np.signbit(wide[wide == 0]), np.signbit(expected[wide == 0]))
