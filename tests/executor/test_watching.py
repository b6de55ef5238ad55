"""An observer and a profile see every step."""

import numpy as np
from numpy.testing import assert_array_equal

from nativert_executor import Executor
from tests.executor.programs import chain, counting_loop, scalars, settle, values


def test_an_observer_sees_read_only_tensors_and_their_offsets():
    events, seen, x = [], {}, values(16)

    def observer(event):
        events.append((event.phase, event.name))
        assert not any(array.flags.writeable for array in event.tensors.values())
        seen.update({n: (a.copy(), event.offsets.get(n)) for n, a in event.tensors.items()})

    executor = Executor(chain(), observer=observer)
    settle(executor, x)
    events.clear()
    executor.run(x)
    assert events == [(phase, f"make {name}") for name in "abcy" for phase in ("before", "after")]
    assert_array_equal(seen["b"][0], 2 * np.sqrt(x))
    assert tuple(seen[name][1] for name in "xabc") == (None, *executor.live_plan.plan.offsets)


def test_a_profile_has_each_pass_of_a_loop_in_order():
    times = Executor(counting_loop()).profile(*scalars(0, 1, 3))
    assert [time.index for time in times] == [0, *[1, 2, 3, 4, 5] * 3, 1, 2, 6]
    assert {time.kind for time in times} == {"loop", "jump"}
    assert [time.start for time in times] == sorted(time.start for time in times)
