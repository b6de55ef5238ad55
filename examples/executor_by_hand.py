"""Builds softmax from NumPy calls by hand, and drives a frame through its three states.

No model file and no compiler: this uses only `nativert_executor`.
"""

import time

import numpy as np

from nativert_executor import Buffer, Executor, Host, Input, Output, Program, Tensor

FLOAT = np.dtype(np.float32)
ROWS, COLUMNS = ("symbol", 1), 256  # symbol 0 is the number of threads
X, PEAK, POWERS, TOTAL, Y = range(5)


def softmax_program() -> Program:
    wide, narrow = ("*", ROWS, COLUMNS, FLOAT.itemsize), ("*", ROWS, FLOAT.itemsize)
    buffers = (
        Buffer("input", wide),
        Buffer("arena", narrow, lower=0, upper=2),  # dead before `total`, which takes its bytes
        Buffer("arena", wide, lower=1, upper=4),
        Buffer("arena", narrow, lower=2, upper=4),
        Buffer("output", wide),
    )
    widths = {"x": COLUMNS, "peak": 1, "powers": COLUMNS, "total": 1, "y": COLUMNS}
    tensors = tuple(
        Tensor(name, FLOAT, shape=(ROWS, width), strides=(width, 1), buffer=index)
        for index, (name, width) in enumerate(widths.items())
    )
    nodes = [
        ("max", (X,), PEAK, lambda x, out: x.max(1, keepdims=True, out=out[0])),
        ("exp", (X, PEAK), POWERS, lambda x, m, out: np.exp(np.subtract(x, m, *out), *out)),
        ("sum", (POWERS,), TOTAL, lambda e, out: e.sum(1, keepdims=True, out=out[0])),
        ("divide", (POWERS, TOTAL), Y, lambda e, total, out: np.divide(e, total, *out)),
    ]
    steps = tuple(
        Host(name=name, reads=reads, writes=(write,), function=function, writes_out=True)
        for name, reads, write, function in nodes
    )
    return Program((Input("x", X),), (Output("y", Y),), steps, tensors, buffers, ("lanes", "rows"))


def main() -> None:
    rng = np.random.default_rng(0)
    with Executor(softmax_program(), debug=False) as executor:
        for version, rows in enumerate([16, 512], 1):
            x = rng.standard_normal((rows, COLUMNS), FLOAT)
            for _ in range(3):
                (y,) = executor.run(x)
                np.testing.assert_allclose(y, np.exp(x) / np.exp(x).sum(1, keepdims=True), 1e-5)
                state = executor.statistics().state
                # A server would not wait: it would go on with the provisional layout.
                while (now := executor.statistics()).plan_version < version:
                    time.sleep(0.01)
                print(
                    f"{rows:3} rows  {state:10}  plan {now.plan_version}: "
                    f"{now.arena_bytes:,} bytes, {now.live_bytes:,} live"
                )


if __name__ == "__main__":
    main()
