"""Chooses a step's crops and cuts their pixels from the reel.

The choice depends on the seed, the step and the crop's slot alone, never on the devices.
"""

from functools import partial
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
    """One crop. Its patches are the stage's frames, the mover's frames, a background, a texture."""

    kind: Kind
    rows: Int[Array, "*n patches"]
    corners: Int[Array, "*n patches 2"]
    origin: Float[Array, "*n 2"]
    """The mover's centre in its own patches."""
    radii: Float[Array, "*n 2"]
    target: Float[Array, "*n 2"]
    """Where it goes in the stage's patches."""
    hurry: Int[Array, "*n"]


def crop_side(config: Config, size: Size) -> int:
    return min(config.training.crop, min(size) // 4 * 4)


def plan_batch(key: Array, step: Array, catalogue: Catalogue, config: Config, size: Size) -> Plan:
    batch, cards = config.training.batch, deck(config.training.mix)
    count = len(cards.pasted)
    slots = (jnp.arange(batch) + step % count * batch) % count
    kinds = jax.tree.map(lambda column: jnp.asarray(column)[slots], cards)
    draws = jax.random.uniform(key, (batch, 10))
    # A float32 has too few digits to reach every mover of a long recording.
    picks = jax.random.bits(jax.random.fold_in(key, 1), (batch, 2))
    return jax.vmap(partial(_plan, catalogue, config, size))(kinds, draws, picks)


def _plan(
    catalogue: Catalogue, config: Config, size: Size, kind: Kind, u: Array, pick: Array
) -> Plan:
    frames, side = config.footage.frames, crop_side(config, size)
    frame = jnp.array(size)
    movers, whole = jax.tree.map(jnp.asarray, catalogue)
    anyone = (pick % len(movers.row)).astype(jnp.int32)
    chosen = jnp.where(kind.pasted, whole[pick[0] % len(whole)], anyone[0])
    mover = jax.tree.map(lambda column: column[chosen], movers)
    other = jax.tree.map(lambda column: column[anyone[1]], movers)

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
    return Plan(
        kind,
        jnp.concatenate([stage, own, mover.background[None], other.row[None]]),
        jnp.stack([stage_corner] * frames + [own_corner] * (frames + 1) + [texture_corner]),
        mover.centre - own_corner,
        mover.radii,
        target - stage_corner,
        hurry,
    )


def patches_used(plan: Plan) -> Bool[np.ndarray, "*n patches"]:
    """The others cannot affect the crop, so a reader may leave them blank."""
    pasted, frozen, blob = (
        np.asarray(x)[..., None] for x in (plan.kind.pasted, plan.kind.frozen, plan.kind.blob)
    )
    frames = plan.rows.shape[-1] // 2 - 1
    # The velocity comes from the three middle frames.
    own = pasted & (~frozen | (abs(np.arange(frames) - frames // 2) <= 1))
    return np.concatenate([np.ones_like(own), own, pasted & ~blob, blob], axis=-1)


def cut(
    reel: UInt8[Array, "rows height width"], plan: Plan, side: int
) -> UInt8[Array, "n patches side side"]:
    def patch(row: Array, corner: Array) -> Array:
        return jax.lax.dynamic_slice(reel, (row, corner[0], corner[1]), (1, side, side))[0]

    return jax.vmap(jax.vmap(patch))(plan.rows, plan.corners)
