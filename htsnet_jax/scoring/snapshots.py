"""Copies a tracker, and stores it as arrays and JSON, so that a later command can go on with it."""

import inspect
import io
import json
from collections import deque
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from htsnet_jax.files import hash_json
from htsnet_jax.model.cue import Stage
from htsnet_jax.scoring.stages import StreamedStage
from htsnet_jax.scoring.stream import SegmentScores, StreamScorer, TrainedModel
from htsnet_jax.scoring.tracker import OpenVideo, Tracker
from htsnet_jax.video.camera import CameraCheck
from htsnet_jax.video.decode.frame import Frame, HeldPicture
from htsnet_jax.video.faults import PictureCheck
from htsnet_jax.video.readers import VideoReader
from htsnet_jax.video.repeats import RepeatFilter
from htsnet_jax.video.resample import Resampler, SampledFrame
from htsnet_jax.video.segments import Segment, Segmenter
from htsnet_jax.video.stabilise import Stabiliser

_PARTS: list[Any] = [
    *(Tracker, OpenVideo, StreamScorer, StreamedStage, SegmentScores),
    *(VideoReader, Resampler, RepeatFilter, Stabiliser, PictureCheck, CameraCheck, Segmenter),
    *(Frame, HeldPicture, SampledFrame, Segment),
]
"""The only classes that a snapshot can hold."""


class Snapshot(NamedTuple):
    """A tracker never changes an array in place, so a snapshot shares its arrays."""

    tree: Any
    arrays: list[Any]

    @staticmethod
    def of(tracker: Tracker) -> "Snapshot":
        arrays: list[Any] = []
        return Snapshot(_taken_apart(tracker, _fixed_parts(tracker.model), arrays), arrays)

    def tracker(self, model: TrainedModel) -> Tracker:
        return _put_together(self.tree, _fixed_parts(model), self.arrays)

    def to_bytes(self) -> bytes:
        file, about = io.BytesIO(), json.dumps([_version(), self.tree]).encode()
        np.savez_compressed(file, *map(np.asarray, self.arrays), about=about)
        return file.getvalue()

    @staticmethod
    def from_bytes(data: bytes) -> "Snapshot | None":
        """None if it was made by other code, whose tracker may have other parts."""
        with np.load(io.BytesIO(data)) as file:
            version, tree = json.loads(file["about"].item())
            if version != _version():
                return None
            return Snapshot(tree, [file[f"arr_{i}"] for i in range(len(file) - 1)])


@cache
def _version() -> str:
    modules = dict.fromkeys(inspect.getfile(part) for part in _PARTS)
    return hash_json([Path(module).read_text("utf-8") for module in modules])


def _fixed_parts(model: TrainedModel) -> list[Any]:
    """What the tracker refers to, but the run holds."""
    fixed = model, model.variables, model.config.footage, model.detector.spec
    return [*fixed, *model.detector.stages, model.backgrounds]


def _taken_apart(value: Any, fixed: list[Any], arrays: list[Any]) -> Any:
    def inner(values: Any) -> list[Any]:
        return [_taken_apart(each, fixed, arrays) for each in values]

    if value is None or type(value) in (bool, int, float, str):
        return value
    for number, part in enumerate(fixed):
        if value is part or (type(value) is type(part) is Stage and value == part):
            return ["fixed", number]
    if isinstance(value, np.ndarray | np.generic) or _is_rows(value):
        arrays.append(list(value) if isinstance(value, list) else value)
        return ["rows" if isinstance(value, list) else "array", len(arrays) - 1]
    if type(value) in (list, tuple):
        return [type(value).__name__, inner(value)]
    if isinstance(value, deque):
        return ["deque", inner(value), value.maxlen]
    if isinstance(value, dict):
        return ["dict", inner(value), inner(value.values())]
    fields = value._asdict() if hasattr(value, "_asdict") else vars(value)
    return ["part", _PARTS.index(type(value)), _taken_apart(fields, fixed, arrays)]


def _is_rows(value: Any) -> bool:
    """True for a list of arrays that can be stored as one."""
    if not (isinstance(value, list) and value and isinstance(value[0], np.ndarray | np.generic)):
        return False
    return len({(getattr(row, "shape", None), getattr(row, "dtype", None)) for row in value}) == 1


def _put_together(tree: Any, fixed: list[Any], arrays: list[Any]) -> Any:
    def inner(trees: list[Any]) -> list[Any]:
        return [_put_together(each, fixed, arrays) for each in trees]

    match tree:
        case ["fixed", number]:
            return fixed[number]
        case ["array", number]:
            return arrays[number][()]
        case ["rows", number]:
            return list(arrays[number])
        case ["list", items]:
            return inner(items)
        case ["tuple", items]:
            return tuple(inner(items))
        case ["deque", items, length]:
            return deque(inner(items), length)
        case ["dict", keys, values]:
            return dict(zip(inner(keys), inner(values), strict=True))
        case ["part", number, attributes]:
            kind, fields = _PARTS[number], _put_together(attributes, fixed, arrays)
            if issubclass(kind, tuple):
                return kind(**fields)
            part = object.__new__(kind)
            vars(part).update(fields)
            return part
    return tree
