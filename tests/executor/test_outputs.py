import weakref

import numpy as np

from nativert_executor.outputs import LARGE, Spares

FLOAT = np.dtype("float32")
SHAPE = (LARGE // 4096, 1024)


def test_a_block_is_used_again_only_after_its_last_view_has_gone():
    spares = Spares(1)
    row = spares.allocate(SHAPE, FLOAT)[3]
    row[:] = 7
    second = spares.allocate(SHAPE, FLOAT)
    assert not np.shares_memory(row, second)
    del row
    assert (spares.allocate(SHAPE, FLOAT)[3] == 7).all()


def test_clearing_frees_blocks_on_loan_too_when_they_return():
    spares = Spares(2)
    output = base = spares.allocate(SHAPE, FLOAT)
    while isinstance(base, np.ndarray):
        base = base.base
    block = weakref.ref(base._block)
    spares.clear()
    del output, base
    assert block() is None
