"""The memory planner: lifetimes and sizes in, offsets out. It deals in integers only.

To pack once:

    plan = pack([Buffer(0, 2, 1024), Buffer(1, 3, 512), Buffer(2, 4, 1024)])
    plan.offsets, plan.sizes, plan.total, plan.lower_bound

`lower_bound` gives the size that no plan can beat, `check` proves a plan safe, and `provisional`
adapts a plan to other sizes at once. `read_csv` and `write_csv` use minimalloc's file format.

To follow a program whose sizes change, keep one `LivePlan` for it:

    live = LivePlan([(0, 2), (1, 3), (2, 4)], alignment=64, settings=PlanSettings(),
                    on_publish=..., on_expire=..., flush=...)
    live.record(sizes)          # on each run; or record(sizes, runs=n) for n equal runs
    plan = live.layout(sizes)   # live.plan if they fit it, or a provisional layout (version 0)
    live.plan                   # the newest published plan; None at first, and after idling
    live.live_bytes(sizes)      # one run's own lower bound
    live.reserve(sizes), live.forget(), live.close()

Its `SizeHistory` keeps each buffer's maximum over a `Window`. A `Planner`, which is one trio task,
publishes a new plan whenever those change. One shared thread hosts it, unless you start your own:

    planner = Planner()
    await nursery.start(planner.run)
    live = LivePlan(lifetimes, planner=planner)
"""

from nativert_planner.checker import PlanError, check
from nativert_planner.history import SizeHistory, Window
from nativert_planner.live import LivePlan, PlanSettings
from nativert_planner.packing import ALGORITHMS, Algorithm, pack
from nativert_planner.plan import Buffer, Plan, Sizes, lower_bound
from nativert_planner.planner import Planner
from nativert_planner.provisional import provisional
from nativert_planner.table import Table, TableError, read_csv, write_csv

__all__ = [
    "ALGORITHMS",
    "Algorithm",
    "Buffer",
    "LivePlan",
    "Plan",
    "PlanError",
    "PlanSettings",
    "Planner",
    "SizeHistory",
    "Sizes",
    "Table",
    "TableError",
    "Window",
    "check",
    "lower_bound",
    "pack",
    "provisional",
    "read_csv",
    "write_csv",
]
