"""Loads an archive for the tests beside this file."""

import numpy as np

from nativert.frontends import pt2
from nativert.ir.oracle import evaluate
from nativert.ir.tracing import Argument, trace


class load:
    def __init__(self, source, **_):
        self.source = s = (
            pt2.read(source) if not hasattr(source, "graph") else pt2.from_program(source)
        )
        self.inputs, self.outputs, self.metadata = s.inputs, s.outputs, s.metadata
        self.state = {}

    def __call__(self, *args, **kwargs):
        return self.source.convention.result(
            list(self.run(self.source.convention.feeds(args, kwargs)).values())
        )

    def run(self, feeds):
        s = self.source
        feeds = {k: np.asarray(v) for k, v in feeds.items()} | self.state
        infos = [i for i in s.inputs if i.name in feeds]
        names = [o.name for o in s.outputs] + [n for n, _ in s.state.values()]
        args = [
            Argument(
                i.name,
                feeds[i.name],
                tuple(a if a is not None else f"{i.name}{k}" for k, a in enumerate(i.shape)),
            )
            for i in infos
        ]
        g = trace(
            lambda *a: dict(zip(names, s.function({i.name: x for i, x in zip(infos, a)}, names))),
            args,
        )
        out = [np.array(x) for x in evaluate(g, [a.example for a in args])]
        for i, x in zip(g.written, out[len(names) :]):
            args[i].example[...] = x
        self.state = dict(zip(s.state, out[len(s.outputs) :]))
        return dict(zip(names[: len(s.outputs)], out))
