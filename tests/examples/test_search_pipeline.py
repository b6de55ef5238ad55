import numpy as np
import onnx

import nativert
from tests.frontends.numpy.agreement import assert_same

GRAPH = """
<ir_version: 10, opset_import: ["" : 20]>
encoder (int64[b, t] input_ids, int64[b, t] attention_mask, int64[b, t] token_type_ids)
    => (float[b, t, 8] hidden) {
    ids = Add(input_ids, token_type_ids)
    hidden = Gather(table, ids)
}
"""


def test_the_example_finds_each_document_from_its_own_tokens(example):
    rng, encoder = np.random.default_rng(0), onnx.parser.parse_model(GRAPH)
    table = onnx.numpy_helper.from_array(rng.standard_normal((50, 8), np.float32), "table")
    encoder.graph.initializer.append(table)
    ids, mask = rng.integers(0, 50, (6, 5)), np.tri(6, 5, 2, dtype=int)
    index = example("search_pipeline").Index(nativert.load(encoder), ids, mask)
    for count in 6, 3, 2:
        best, scores = index.search(ids[:count], mask[:count], 2)
        assert_same(best[:, 0], np.arange(count))
        assert_same((best, scores), index.search.__wrapped__(index, ids[:count], mask[:count], 2))
