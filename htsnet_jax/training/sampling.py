"""Chooses a step's crops and cuts their pixels from the reel.

The choice depends on the seed, the step and the crop's slot alone, never on the devices.
"""

from functools import partial
from operator import itemgetter
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt8

from htsnet_jax.config import Config
from htsnet_jax.data.ticks import Size
from htsnet_jax.training.kinds import Kind, deck
from htsnet_jax.training.reel import Catalogue

_MAX_HURRY = 4
_PASTE_JITTER = 4


class Plan(NamedTuple):
    """One crop.

    Its patches are the frames of the stage, of the mover and of the passers-by; then the mover's
    background, the passers' background, and a texture.
    """

    kind: Kind
    rows: Int[Array, "*n patches"]
    corners: Int[Array, "*n patches 2"]
    origin: Float[Array, "*n 2"]
    """The mover's centre in its own patches."""
    radii: Float[Array, "*n 2"]
    target: Float[Array, "*n 2"]
    """Where it goes in the stage's patches."""
    hurry: Int[Array, "*n"]
    crowded: Bool[Array, "*n"]
    backwards: Bool[Array, "*n"]


def crop_side(config: Config, size: Size) -> int:
    return min(config.training.crop, min(size) // 4 * 4)


def plan_batch(key: Array, step: Array, catalogue: Catalogue, config: Config, size: Size) -> Plan:
    batch, cards = config.training.batch, deck(config.training.mix)
    count = len(cards.pasted)
    slots = (jnp.arange(batch) + step % count * batch) % count
    kinds = jax.tree.map(lambda column: jnp.asarray(column)[slots], cards)
    draws = jax.random.uniform(key, (batch, 10))
    # A float32 has too few digits to reach every mover of a long recording.
    picks = jax.random.bits(jax.random.fold_in(key, 1), (batch, 3))
    return jax.vmap(partial(_plan, catalogue, config, size))(kinds, draws, picks)


def _plan(
    catalogue: Catalogue, config: Config, size: Size, kind: Kind, u: Array, pick: Array
) -> Plan:
    frames, side = config.footage.frames, crop_side(config, size)
    frame = jnp.array(size)
    movers, whole = jax.tree.map(jnp.asarray, catalogue)
    anyone = (pick % len(movers.row)).astype(jnp.int32)
    chosen = jnp.where(kind.pasted, whole[pick[0] % len(whole)], anyone[0])
    mover = jax.tree.map(itemgetter(chosen), movers)
    other, passer = (jax.tree.map(itemgetter(anyone[i]), movers) for i in (1, 2))

    def ticks(of: Array, first: Array, last: Array, hurry: Array | int) -> Array:
        reach = frames // 2 * hurry
        return jnp.clip(of, first + reach, last - reach) + hurry * jnp.arange(frames) - reach

    def corner(centre: Array) -> Array:
        return jnp.clip(centre - side / 2, 0, frame - side).astype(jnp.int32)

    fastest = jnp.minimum(_MAX_HURRY, (mover.last - mover.first) // (frames - 1))
    hurry = jnp.where(kind.hurried, 2 + (u[0] * (fastest - 1)).astype(jnp.int32), 1)
    own = ticks(mover.row, mover.first, mover.last, hurry)
    stage = jnp.where(kind.pasted, ticks(other.row, other.first, other.last, 1), own)

    nearby = mover.centre + kind.pasted * (2 * u[1:3] - 1) * _PASTE_JITTER
    target = jnp.where(kind.anywhere, u[1:3] * frame, nearby)
    stage_corner, own_corner = corner(target + (u[3:5] - 0.5) * side / 2), corner(mover.centre)
    texture_corner = corner(jnp.where(u[5] < 0.5, u[6:8] * frame, other.centre))
    passing = ticks(passer.row, passer.first, passer.last, 1)
    stills = jnp.stack([mover.background, passer.background, other.row])
    corners = [corner for corner in (stage_corner, own_corner, stage_corner) for _ in range(frames)]
    return Plan(
        kind,
        jnp.concatenate([stage, own, passing, stills]),
        jnp.stack([*corners, own_corner, stage_corner, texture_corner]),
        mover.centre - own_corner,
        mover.radii,
        target - stage_corner,
        hurry,
        u[8] < config.training.crowded,
        u[9] < config.training.backwards,
    )


def patches_used(plan: Plan) -> Bool[np.ndarray, "*n patches"]:
    """The others cannot affect the crop, so a reader may leave them blank."""
    kind = Kind(*(np.asarray(column)[..., None] for column in plan.kind))
    frames, crowded = plan.rows.shape[-1] // 3 - 1, np.asarray(plan.crowded)[..., None]
    # The velocity comes from the three middle frames.
    own = kind.pasted & (~kind.frozen | (abs(np.arange(frames) - frames // 2) <= 1))
    stills = kind.pasted & ~kind.hidden, crowded, kind.blob
    return np.concatenate([np.ones_like(own), own, crowded.repeat(frames, -1), *stills], axis=-1)


def cut(
    reel: UInt8[Array, "rows height width"], plan: Plan, side: int
) -> UInt8[Array, "n patches side side"]:
    def patch(row: Array, corner: Array) -> Array:
        return jax.lax.dynamic_slice(reel, (row, corner[0], corner[1]), (1, side, side))[0]

    return jax.vmap(jax.vmap(patch))(plan.rows, plan.corners)
