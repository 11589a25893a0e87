"""Runs the two cues on a stream of segments, and locates what they find."""

from functools import partial
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Real, UInt8
from scipy import ndimage

from htsnet_jax.config import CELL
from htsnet_jax.model.appearance.stills import StillFrames
from htsnet_jax.model.detector import Detector, Variables, scoring_batch_size
from htsnet_jax.model.novelty import NoveltyCue
from htsnet_jax.scoring.model import Model
from htsnet_jax.scoring.overlap import Columns, OverlappedStage, concatenate, take

_BOX_LEVEL = 0.5
"""A box holds the cells around the peak whose probability is at least this share of the peak's."""

_novelty = jax.jit(NoveltyCue.logit, static_argnums=0)


@partial(jax.jit, static_argnums=0)
def encode(
    detector: Detector, variables: Variables, frames: Real[Array, "m ..."], starts: Int[Array, " n"]
) -> dict[str, Array]:
    """The columns that each segment of a strip gives by itself."""
    (heat, logit, feature, descriptor), kept = detector.encode_strip(variables, frames, starts)
    descriptor = descriptor if detector.pattern else descriptor[:, :0]
    columns = {"encoder": logit, "features": feature, "descriptors": descriptor} | _located(heat)
    columns["novelty"] = jnp.zeros_like(logit)
    if detector.appearance:
        return columns | {"thumbnails": kept}
    columns |= {"appearance": logit, "evidence": detector.evidence(variables, logit, logit).T}
    return columns | {"embedded": kept} if detector.novelty else columns


def novelty_stage(model: Model) -> OverlappedStage:
    """Adds `novelty` to a stream with `embedded`, and to the encoder's evidence."""
    cue, memory = model.detector.novelty, model.variables["memory"]
    assert cue

    def add(columns: Columns, count: int) -> Columns:
        valid = columns["valid"] & (np.arange(len(columns["valid"])) < count)
        logit = np.asarray(_novelty(cue, memory, columns["embedded"], valid))
        return {"novelty": logit, "evidence": columns["evidence"] + logit[:, None]}

    return OverlappedStage(add, cue.look_ahead, scoring_batch_size())


class Past(NamedTuple):
    """What the appearance cue remembers of the latest segments."""

    thumbnails: Float[np.ndarray, "n h w"]
    valid: Bool[np.ndarray, " n"]
    logits: Float[np.ndarray, " persist"]


class AppearanceStage:
    """Adds `appearance` and `evidence`, and takes the heat map from the cue with more evidence."""

    def __init__(self, model: Model, size: int, past: Past | None, live: bool = False) -> None:
        """It scores `size` segments at once. `past` is that of the footage just before."""
        assert model.detector.appearance
        stills, self._model, self._live = model.detector.appearance.stills, model, live
        self._stills = stills
        self._back, self._size, self._needed = stills.look_back, size, size + stills.span
        # The stream starts with invalid segments, so that every call has the same layout.
        shape = stills.shape(model.detector.spec.size)
        self._thumbnails = np.zeros((self._back + self._needed, *shape), np.float32)
        self._turned = 0
        """The thumbnails are a ring, in which the oldest has this index."""
        self._valid = np.zeros(self._back + self._needed, bool)
        self._logits = np.zeros(stills.persist, np.float32)
        self._waiting: Columns = {}
        if past:
            self._thumbnails[: self._back], self._valid[: self._back], self._logits = past

    @property
    def past(self) -> Past:
        thumbnails = self._thumbnails[self._in_ring(np.arange(self._back))]
        return Past(thumbnails, self._valid[: self._back], self._logits)

    def _in_ring(self, index: Int[np.ndarray, "*n"]) -> Int[np.ndarray, "*n"]:
        return (index + self._turned) % len(self._valid)

    def push(self, chunk: Columns) -> list[Columns]:
        self._waiting = concatenate([self._waiting, chunk]) if self._waiting else chunk
        return self._advance(self._needed)

    def flush(self) -> list[Columns]:
        return self._advance(1) if self._waiting else []

    def peek(self) -> list[Columns]:
        """What `flush` would give, with the stream left open."""
        return [self._score(self._needed)[0]] if len(self._waiting.get("valid", ())) else []

    def _advance(self, least: int) -> list[Columns]:
        done = []
        while len(self._waiting["valid"]) >= least:
            chunk, logits = self._score(self._size)
            done.append(chunk)
            count = len(chunk["valid"])
            self._logits = logits[count : count + len(self._logits)]
            self._waiting = take(self._waiting, slice(count, None))
            self._valid[:-count], self._turned = self._valid[count:], self._turned + count
        return done

    def _score(self, size: int) -> tuple[Columns, np.ndarray]:
        """The first waiting segments, and their logits after the remembered ones."""
        model, known = self._model, take(self._waiting, slice(self._needed))
        ahead = self._back + np.arange(len(known["valid"]))
        self._valid[self._back :] = False
        self._thumbnails[self._in_ring(ahead)] = known.pop("thumbnails")
        self._valid[ahead], chunk = known["valid"], take(known, slice(size))
        frames = self._stills.frames_of(
            lambda i: self._thumbnails[self._in_ring(i)], self._valid, self._back + np.arange(size)
        )
        # This saves an edge, but a live stream must not wait for the compiler a second time.
        if not (self._live or np.any(frames.has_past)):
            frames = frames._replace(before=None, has_past=None)
        valid = self._valid[self._back - len(self._logits) : self._back + size]
        inputs = frames, valid, self._logits, np.resize(chunk["encoder"], size)
        found, logits = jax.device_get(_compare(model.detector, model.variables, *inputs))
        new = take(found, slice(len(chunk["valid"])))
        leads = new["evidence"].argmax(axis=1) == 1
        new["peaks"] = np.where(leads[:, None], new["peaks"], chunk["peaks"])
        new["heat_maps"] = np.where(leads[:, None, None], new["heat_maps"], chunk["heat_maps"])
        return chunk | new, logits


@partial(jax.jit, static_argnums=0)
def _compare(
    detector: Detector,
    variables: Variables,
    frames: StillFrames,
    valid: Bool[Array, " _"],
    earlier: Float[Array, " persist"],
    motion: Float[Array, " m"],
) -> tuple[dict[str, Array], Float[Array, " persist+m"]]:
    """The columns of m segments, and their logits after the earlier."""
    assert detector.appearance
    logit, heat = detector.compare(variables, frames)
    logits = jnp.concatenate([earlier, logit])
    lasting = detector.appearance.stills.lasting(logits, valid)[len(earlier) :]
    evidence = detector.evidence(variables, motion, lasting).T
    return {"appearance": lasting, "evidence": evidence} | _located(heat), logits


def _located(heat: Float[Array, "n rows columns"]) -> dict[str, Array]:
    # The middle of the hottest 3x3 cells is steadier than the hottest cell.
    smooth = nn.avg_pool(jax.nn.softplus(heat)[..., None], (3, 3), padding="SAME")[..., 0]
    cell = jnp.unravel_index(smooth.reshape(len(heat), -1).argmax(axis=1), heat.shape[1:])
    return {
        "peaks": (jnp.stack(cell, axis=1) + 0.5) * CELL,
        "heat_maps": jnp.rint(255 * jax.nn.sigmoid(heat)).astype(jnp.uint8),
    }


def box_around(
    heat_map: UInt8[np.ndarray, "rows columns"], peak: Float[np.ndarray, " 2"]
) -> tuple[int, int, int, int]:
    """Top, left, bottom and right of the hot region at the peak, in working pixels."""
    y, x = (peak // CELL).astype(int)
    around = np.s_[max(0, y - 1) : y + 2, max(0, x - 1) : x + 2]
    hot = heat_map >= max(1, _BOX_LEVEL * heat_map[around].max())
    hot[y, x] = True
    regions, _ = ndimage.label(hot, np.ones((3, 3)))
    rows, columns = ndimage.find_objects(regions, regions[y, x])[-1]
    return rows.start * CELL, columns.start * CELL, rows.stop * CELL, columns.stop * CELL
