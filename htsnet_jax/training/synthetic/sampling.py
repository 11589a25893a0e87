"""Chooses a step's training crops, and fetches the patches of footage that they are made from.

The choice depends only on the seed, the step and the crop's number, never on the devices.
"""

from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt8

from htsnet_jax.config import CELL, Config
from htsnet_jax.training.data.blobs import BlobIndex, Blobs
from htsnet_jax.training.data.frame_buffer import FrameBuffer
from htsnet_jax.training.sharding import Devices
from htsnet_jax.training.state import StepKeys, split_into
from htsnet_jax.training.synthetic.augmentations import Augmentation, augmentation_cycle
from htsnet_jax.video.working_frames import Size

_MIN_SPEED_UP, _MAX_SPEED_UP = 2, 4
_WRONG_WAY = 0.4
"""At one-way places, fewer crops are played backwards, so that enough normal ones are left."""
_PASTE_JITTER = 4
"""A blob is pasted up to this many pixels from its own position."""


class Patches(NamedTuple):
    """The squares of footage that one crop is made from. They are stored stacked, in this order."""

    scene: Any
    """The frames that the crop shows, and into which a blob may be pasted."""
    blob: Any
    """The frames around the blob."""
    crowd: Any
    """The frames of another moment at the scene's position, whose blobs may pass in front."""
    blob_background: Any
    crowd_background: Any
    texture: Any

    @staticmethod
    def split(stacked: Any) -> "Patches":
        sequences = stacked[:-3].reshape(3, -1, *stacked.shape[1:])
        return Patches(*sequences, *stacked[-3:])

    def stack(self) -> Array:
        return jnp.concatenate([*self[:3], jnp.stack(self[3:])])


class CropPlan(NamedTuple):
    augmentation: Augmentation
    frames: Int[Array, "*n patches"]
    """The frame of the frame buffer that each patch comes from."""
    corners: Int[Array, "*n patches 2"]
    origin: Float[Array, "*n 2"]
    """The blob's centre in its own patches."""
    radii: Float[Array, "*n 2"]
    target: Float[Array, "*n 2"]
    """Where the blob goes in the scene's patches."""
    speed_up: Int[Array, "*n"]
    crowded: Bool[Array, "*n"]
    backwards: Bool[Array, "*n"]
    one_way: Bool[Array, "*n cells cells"]
    """The crop's cells in which playing backwards makes wrong-way traffic."""

    @property
    def scene_corner(self) -> Int[Array, "*n 2"]:
        return self.corners[..., 0, :]


class _PlanDraws(NamedTuple):
    """Uniform random numbers for one crop."""

    speed_up: Array
    target_y: Array
    target_x: Array
    offset_y: Array
    offset_x: Array
    texture_source: Array
    texture_y: Array
    texture_x: Array
    crowded: Array
    backwards: Array


@dataclass(frozen=True)
class CropSampler:
    config: Config
    size: Size
    index: BlobIndex
    devices: Devices

    @property
    def side(self) -> int:
        return crop_side(self.config, self.size)

    def choose(self, key: Array, step: Array, index: BlobIndex) -> CropPlan:
        key = split_into(StepKeys, key).sampling
        batch, cycle = self.config.training.batch, augmentation_cycle(self.config.training.mix)
        length = len(cycle.pasted)
        turns = (jnp.arange(batch) + step % length * batch) % length
        augmentations = jax.tree.map(lambda column: jnp.asarray(column)[turns], cycle)
        draws = _PlanDraws(*jax.random.uniform(key, (batch, len(_PlanDraws._fields))).T)
        # A float32 has too few digits to reach every blob of a long recording.
        picks = jax.random.bits(jax.random.fold_in(key, 1), (batch, 3))
        return jax.vmap(partial(self._plan, index))(augmentations, draws, picks)

    def gather(
        self, choice: CropPlan, buffer: UInt8[Array, "samples height width"]
    ) -> UInt8[Array, "n patches side side"]:
        def patch(frame: Array, corner: Array) -> Array:
            start, size = (frame, corner[0], corner[1]), (1, self.side, self.side)
            return jax.lax.dynamic_slice(buffer, start, size)[0]

        return jax.vmap(jax.vmap(patch))(*self.devices.split((choice.frames, choice.corners)))

    def read(self, choices: Any, buffer: FrameBuffer) -> UInt8[Array, "steps n patches side side"]:
        used = patches_used(choices)

        def own_part(own: slice) -> np.ndarray:
            frames, corners = choices.frames[:, own], choices.corners[:, own]
            return buffer.read_patches(frames, corners, self.side, used[:, own])

        return self.devices.load_split((*choices.frames.shape, self.side, self.side), own_part)

    def _plan(
        self, index: BlobIndex, how: Augmentation, draws: _PlanDraws, picks: Array
    ) -> CropPlan:
        frames, side, frame_size = self.config.footage.frames, self.side, jnp.array(self.size)
        blobs, whole, one_way = jax.tree.map(jnp.asarray, index)
        any_blob, scene_blob, crowd_blob = (picks % len(blobs.frame)).astype(jnp.int32)
        chosen = jnp.where(how.pasted, whole[picks[0] % len(whole)], any_blob)
        blob, other, crowd = (
            jax.tree.map(itemgetter(i), blobs) for i in (chosen, scene_blob, crowd_blob)
        )

        def frames_around(blob: Blobs, step: Array | int = 1) -> Array:
            reach = frames // 2 * step
            middle = jnp.clip(blob.frame, blob.first + reach, blob.last - reach)
            return middle + step * jnp.arange(frames) - reach

        def corner(centre: Array) -> Array:
            return jnp.clip(centre - side / 2, 0, frame_size - side).astype(jnp.int32)

        fastest = jnp.minimum(_MAX_SPEED_UP, (blob.last - blob.first) // (frames - 1))
        faster = (draws.speed_up * (fastest - _MIN_SPEED_UP + 1)).astype(jnp.int32)
        speed_up = jnp.where(how.sped_up, _MIN_SPEED_UP + faster, 1)
        own = frames_around(blob, speed_up)
        scene = jnp.where(how.pasted, frames_around(other), own)

        place = jnp.array([draws.target_y, draws.target_x])
        nearby = blob.centre + how.pasted * (2 * place - 1) * _PASTE_JITTER
        target = jnp.where(how.anywhere, place * frame_size, nearby)
        off_centre = (jnp.array([draws.offset_y, draws.offset_x]) - 0.5) * side / 2
        scene_corner, own_corner = corner(target + off_centre), corner(blob.centre)
        anywhere = jnp.array([draws.texture_y, draws.texture_x]) * frame_size
        texture_corner = corner(jnp.where(draws.texture_source < 0.5, anywhere, other.centre))
        at_scene, at_blob = (jnp.tile(c, (frames, 1)) for c in (scene_corner, own_corner))
        backgrounds = blob.background, crowd.background
        one_way = jax.lax.dynamic_slice(one_way, scene_corner // CELL, (side // CELL,) * 2)
        backwards = self.config.training.backwards * jnp.where(one_way.mean() > 0.5, _WRONG_WAY, 1)
        return CropPlan(
            how,
            Patches(scene, own, frames_around(crowd), *backgrounds, other.frame).stack(),
            Patches(at_scene, at_blob, at_scene, own_corner, scene_corner, texture_corner).stack(),
            blob.centre - own_corner,
            blob.radii,
            target - scene_corner,
            speed_up,
            draws.crowded < self.config.training.crowded,
            draws.backwards < backwards,
            one_way,
        )


def crop_side(config: Config, size: Size) -> int:
    return min(config.training.crop, min(size) // CELL * CELL)


def patches_used(plan: CropPlan) -> Bool[np.ndarray, "*n patches"]:
    """Marks the patches that can affect each crop. The others need not be read."""
    how = Augmentation(*(np.asarray(column)[..., None] for column in plan.augmentation))
    frames, crowded = plan.frames.shape[-1] // 3 - 1, np.asarray(plan.crowded)[..., None]
    # The velocity comes from the three middle frames.
    own = how.pasted & (~how.frozen | (abs(np.arange(frames) - frames // 2) <= 1))
    used = Patches(
        scene=np.ones_like(own),
        blob=own,
        crowd=crowded.repeat(frames, -1),
        blob_background=how.pasted & ~how.hidden,
        crowd_background=crowded,
        texture=how.with_shape,
    )
    return np.concatenate(used, axis=-1)
