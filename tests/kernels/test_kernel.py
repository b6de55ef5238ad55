from nativert.ir import sizes
from nativert.kernels.kernel import Kernel
from nativert_executor.native.target import current_target


def test_llvm_is_shown_no_long_sum_to_regroup():
    kernel = Kernel(current_target())
    kernel.size(sizes.product(sizes.Symbol(name).size + 1 for name in "abcdefg"))
    additions = [run.count(" = add ") for run in kernel.finish("k").text.split(" = freeze ")]
    assert sum(additions) == 2**7 - 1 and max(additions) <= 8
