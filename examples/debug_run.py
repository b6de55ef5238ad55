"""Watches a run in debug mode, verifies it against NumPy, and finds where a NaN starts."""

import numpy as np
import ranker

import nativert
from nativert.model.verification import verify


def show(event: nativert.StepEvent) -> None:
    if event.phase == "after":
        for name, tensor in event.tensors.items():
            place = f"offset {event.offsets[name]}" if name in event.offsets else "an output"
            print(f"  step {event.index}  {event.name:<34}{list(tensor.shape)!s:<12}{place}")


def main() -> None:
    rng = np.random.default_rng(0)
    cases = [{"features": rng.standard_normal((rows, ranker.FEATURES))} for rows in (2, 9, 4)]

    print("Each step, with its memory checked, and with fusion off:")
    with nativert.load(ranker.build(), debug=True, fuse=False, observer=show) as model:
        model.run(cases[0])

    print("\nEach step against NumPy, before and after plan swaps:")
    with nativert.load(ranker.build()) as model:
        for check in verify(model, cases):
            verdict = check.failure or f"{check.tensors} tensors agree"
            print(f"  {check.shapes}  {check.state:<11}plan {check.plan_version}  {verdict}")

    print("\nWith a damaged weight:")
    with nativert.load(ranker.build(), fuse=False) as model:
        model.update_weights({"down": np.full(model.weights["down"].shape, np.inf)})
        print(f"  {next(verify(model, cases)).failure}")


if __name__ == "__main__":
    main()
