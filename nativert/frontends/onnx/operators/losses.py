"""The losses."""

from __future__ import annotations

from nativert import ops
from nativert.frontends.onnx.registry import onnx_op
from nativert.ir.graph import Array
from nativert.ops.losses import negative_log_likelihood

onnx_op("NegativeLogLikelihoodLoss")(negative_log_likelihood)


@onnx_op("SoftmaxCrossEntropyLoss")
def softmax_cross_entropy_loss(
    scores: Array,
    labels: Array,
    weights: Array | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> tuple[Array, Array]:
    logs = ops.log_softmax(scores, 1)
    loss = negative_log_likelihood(
        logs, labels, weights, reduction=reduction, ignore_index=ignore_index
    )
    return loss, logs
