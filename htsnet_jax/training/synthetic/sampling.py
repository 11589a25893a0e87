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
from jaxtyping import Array, Bool, Float, Int

from htsnet_jax.config import CELL, Config
from htsnet_jax.training.data.blobs import BlobIndex, Blobs
from htsnet_jax.training.synthetic.augmentations import Augmentation, augmentation_cycle
from htsnet_jax.training.synthetic.imaging import Draws
from htsnet_jax.video.working_frames import Size

_MIN_SPEED_UP, _MAX_SPEED_UP = 2, 4
_WRONG_WAY = 0.4
"""At one-way places, fewer crops are played backwards, so that enough normal ones are left."""
_PASTE_JITTER = 4
"""A blob is pasted up to this many pixels from its own position."""


class CropPatches(NamedTuple):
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
    def split(stacked: Any) -> "CropPatches":
        sequences = stacked[:-3].reshape(3, -1, *stacked.shape[1:])
        return CropPatches(*sequences, *stacked[-3:])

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

    @property
    def used(self) -> Bool[np.ndarray, "*n patches"]:
        """Marks the patches that can affect each crop."""
        how = Augmentation(*(np.asarray(column)[..., None] for column in self.augmentation))
        frames, crowded = self.frames.shape[-1] // 3 - 1, np.asarray(self.crowded)[..., None]
        # The velocity comes from the three middle frames.
        own = how.pasted & (~how.frozen | (abs(np.arange(frames) - frames // 2) <= 1))
        used = CropPatches(
            scene=np.ones_like(own),
            blob=own,
            crowd=crowded.repeat(frames, -1),
            blob_background=how.pasted & ~how.hidden,
            crowd_background=crowded,
            texture=how.with_shape,
        )
        return np.concatenate(used, axis=-1)


@dataclass(frozen=True)
class CropSampler:
    config: Config
    frame_size: Size
    index: BlobIndex

    @property
    def size(self) -> Size:
        side = min(self.config.training.crop, min(self.frame_size) // CELL * CELL)
        return side, side

    def choose(self, key: Array, step: Array, index: BlobIndex) -> CropPlan:
        batch, cycle = self.config.training.batch, augmentation_cycle(self.config.training.mix)
        length = len(cycle.pasted)
        turns = (jnp.arange(batch) + step % length * batch) % length
        augmentations = jax.tree.map(lambda column: jnp.asarray(column)[turns], cycle)
        return jax.vmap(partial(self._plan, index))(augmentations, jax.random.split(key, batch))

    def _plan(self, index: BlobIndex, how: Augmentation, key: Array) -> CropPlan:
        draws_key, picks_key = jax.random.split(key)
        # A float32 has too few digits to reach every blob of a long recording.
        draws, picks = Draws(draws_key), jax.random.bits(picks_key, (3,))
        frames, side, frame_size = (
            self.config.footage.frames,
            self.size[0],
            jnp.array(self.frame_size),
        )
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
        faster = (draws.uniform() * (fastest - _MIN_SPEED_UP + 1)).astype(jnp.int32)
        speed_up = jnp.where(how.sped_up, _MIN_SPEED_UP + faster, 1)
        own = frames_around(blob, speed_up)
        scene = jnp.where(how.pasted, frames_around(other), own)

        place = draws.pair()
        nearby = blob.centre + how.pasted * (2 * place - 1) * _PASTE_JITTER
        target = jnp.where(how.anywhere, place * frame_size, nearby)
        off_centre = draws.pair(-side / 4, side / 4)
        scene_corner, own_corner = corner(target + off_centre), corner(blob.centre)
        texture_corner = corner(
            jnp.where(draws.chance(0.5), draws.pair(0, frame_size), other.centre)
        )
        at_scene, at_blob = (jnp.tile(c, (frames, 1)) for c in (scene_corner, own_corner))
        backgrounds = blob.background, crowd.background
        one_way = jax.lax.dynamic_slice(one_way, scene_corner // CELL, (side // CELL,) * 2)
        backwards = self.config.training.backwards * jnp.where(one_way.mean() > 0.5, _WRONG_WAY, 1)
        return CropPlan(
            how,
            CropPatches(scene, own, frames_around(crowd), *backgrounds, other.frame).stack(),
            CropPatches(
                at_scene, at_blob, at_scene, own_corner, scene_corner, texture_corner
            ).stack(),
            blob.centre - own_corner,
            blob.radii,
            target - scene_corner,
            speed_up,
            draws.chance(self.config.training.crowded),
            draws.chance(backwards),
            one_way,
        )
