"""Generates the ResNet-18 weights of the pinned backbone run, which are too large to commit.

That run stores the hash of this file, so its bytes must never change. They depend only on NumPy's
frozen RandomState, and on the header that is written here.
"""

import json

import numpy as np


def _layers():
    """The name of each convolution, that of its batch norm, and the shape of its kernel."""
    yield "conv1", "bn1", (64, 3, 7, 7)
    for stage, width in enumerate((64, 128, 256, 512), start=1):
        narrower = max(64, width // 2)
        for block, inputs in enumerate((narrower, width)):
            name = f"layer{stage}.{block}"
            yield f"{name}.conv1", f"{name}.bn1", (width, inputs, 3, 3)
            yield f"{name}.conv2", f"{name}.bn2", (width, width, 3, 3)
            if inputs != width:
                yield f"{name}.downsample.0", f"{name}.downsample.1", (width, inputs, 1, 1)


def write_backbone(path):
    random, tensors = np.random.RandomState(0), {}
    for conv, norm, shape in _layers():
        inputs = np.prod(shape[1:])
        tensors[f"{conv}.weight"] = random.randint(-100, 101, shape) / (50 * np.sqrt(inputs))
        for part, value in {"weight": 1, "bias": 0, "running_mean": 0, "running_var": 1}.items():
            tensors[f"{norm}.{part}"] = np.full(shape[0], value)
    header, data = {}, bytearray()
    for name, tensor in tensors.items():
        start = len(data)
        data += tensor.astype("<f4").tobytes()
        header[name] = {"dtype": "F32", "shape": tensor.shape, "data_offsets": [start, len(data)]}
    text = json.dumps(header).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)
