"""Writes the small models of ONNX's node tests into a folder, with all inputs but the first as constants."""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
for case in load_model_tests(kind="node"):
    graph = case.model.graph
    for port, values in list(zip(graph.input, case.data_sets[0][0], strict=False))[1:]:
        if isinstance(values, np.ndarray | np.generic) and values.size <= 64:
            graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(values), port.name))
    if case.model.ByteSize() <= 4096:
        (folder / case.name).write_bytes(case.model.SerializeToString())
