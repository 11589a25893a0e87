"""Makes training crops with a label for each cell, by applying augmentations to normal footage."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, UInt8

from htsnet_jax.config import CELL, Training
from htsnet_jax.model.operations import average_pool
from htsnet_jax.training.data.blobs import MIN_CHANGE
from htsnet_jax.training.synthetic import imaging
from htsnet_jax.training.synthetic.imaging import Layers, ShapeDraws, log_uniform
from htsnet_jax.training.synthetic.sampling import CropPlan, Patches
from htsnet_jax.training.synthetic.weather import disturb

_MIN_SPEED = 0.08
"""A blob whose speed is raised starts from at least this many of its half-heights a frame."""
_RADIUS_GROWTH = 0.08
"""The velocity is an estimate, so the cut-out grows by this share a frame from the middle."""
_SHAPE_DROP, _SHAPE_DROP_RANGE, _SHAPE_SIZE = 0.25, 0.55, 0.62
"""A shape beside a blob is lower and smaller than it, like a trolley or a bicycle."""
_CROWD_CONTRAST = 12
_BOX_RADIUS = (0.15, 0.6)
"""Half of an occluding box's side, as a share of the crop's."""
_MIN_COVER, _MIN_RELATIVE_COVER = 0.08, 0.4
"""A cell is positive if the anomaly covers this share of it, and of the best-covered cell."""
_MAX_NEGATIVE_COVER = 0.03


class Crop(NamedTuple):
    """Cells that an anomaly barely touches are neither positive nor negative."""

    pixels: Float[Array, "*n frames side side"]
    positive: Bool[Array, "*n cells cells"]
    negative: Bool[Array, "*n cells cells"]


class _Draws(NamedTuple):
    """Uniform random numbers for one crop."""

    turn: Array
    speed: Array
    size: Array
    widen: Array
    shape_y: Array
    shape_x: Array


def synthesise(
    key: Array, plan: CropPlan, patches: UInt8[Array, "n patches side side"], settings: Training
) -> Crop:
    own, for_shape = len(_Draws._fields), len(ShapeDraws._fields)
    # One number is spare. Dropping it would change the crops of runs that are resumed.
    uniform = jax.random.uniform(key, (len(patches), own + for_shape + 1)).T
    draws, shape_draws = _Draws(*uniform[:own]), ShapeDraws(*uniform[own:-1])
    crops = jax.vmap(_crop)(draws, shape_draws, plan, patches)
    if settings.occluded:
        crops = _occlude(jax.random.fold_in(key, 2), crops, settings.occluded)
    pixels = imaging.vary_light_and_noise(jax.random.fold_in(key, 1), crops.pixels)
    if settings.disturbed or settings.low_rate:
        pixels = disturb(jax.random.fold_in(key, 3), pixels, settings)
    return crops._replace(pixels=pixels)


def _occlude(key: Array, crops: Crop, share: float) -> Crop:
    """What stands still is the appearance cue's to find, so the cells under the box are normal."""
    side = crops.pixels.shape[-1]
    chosen, grey, y, x, height, width = jax.random.uniform(key, (6, len(crops.pixels), 1, 1))
    axis = (jnp.arange(side) + 0.5) / side
    rows = abs(axis[:, None] - y) < log_uniform(_BOX_RADIUS, height)
    box = rows & (abs(axis - x) < log_uniform(_BOX_RADIUS, width)) & (chosen < share)
    cover = average_pool(box.astype(jnp.float32), CELL)
    pixels = jnp.where(box[:, None], 255 * grey[:, None], crops.pixels)
    return Crop(pixels, crops.positive & (cover < 0.5), crops.negative | (cover == 1))


def _crop(draws: _Draws, shape_draws: ShapeDraws, plan: CropPlan, stacked: Array) -> Crop:
    patches, how = Patches.split(stacked.astype(jnp.float32)), plan.augmentation
    middle = len(patches.scene) // 2
    time = (jnp.arange(len(patches.scene)) - middle)[:, None]
    velocity = imaging.blob_velocity(patches.blob[middle - 1 : middle + 2], plan.origin, plan.radii)
    track = plan.target + _course(draws, plan, velocity) * time
    widen = jnp.array([1, log_uniform(how.widen, draws.widen)])
    scale = log_uniform(how.size, draws.size) * widen

    cover, paint = imaging.warp(*_blob_layers(plan, patches, velocity, time), track, scale)
    shape = _shape_layers(draws, shape_draws, plan, patches)
    shape_cover, shape_paint = imaging.warp(
        shape, jnp.broadcast_to(plan.origin, track.shape), track, scale
    )
    result = (patches.scene * (1 - cover) + paint) * (1 - shape_cover) + shape_paint
    cover += shape_cover * (1 - cover)
    crowd = imaging.foreground(patches.crowd, patches.crowd_background, _CROWD_CONTRAST)
    crowd *= plan.crowded

    # Where a normal walker tows a shape, only the shape is the anomaly.
    anomaly = jnp.where(how.with_shape & ~how.frozen, shape_cover, cover)[middle]
    visible = anomaly * (abs(result[middle] - patches.scene[middle]) > MIN_CHANGE / 2)
    positive, negative = _cell_labels(plan, patches.scene, visible, cover, crowd[middle])
    result += crowd * (patches.crowd - result)
    wrong_way = plan.backwards & plan.one_way
    moving, swept = (average_pool(x.astype(jnp.float32), CELL) for x in _motion_masks(result))
    positive |= wrong_way & _well_covered(moving)
    negative &= ~positive & ~(wrong_way & (swept >= _MAX_NEGATIVE_COVER))
    return Crop(jnp.where(plan.backwards, result[::-1], result), positive, negative)


def _well_covered(cover: Float[Array, "cells cells"]) -> Bool[Array, "cells cells"]:
    return cover > jnp.maximum(_MIN_COVER, _MIN_RELATIVE_COVER * cover.max())


def _motion_masks(
    frames: Float[Array, "frames side side"],
) -> tuple[Bool[Array, "side side"], Bool[Array, "side side"]]:
    """The pixels that move in the middle frame, and those that change in any frame."""
    middle = len(frames) // 2
    change = abs(frames - frames[middle])
    moving = jnp.minimum(change[middle - 1], change[middle + 1])
    return moving > MIN_CHANGE, change.max(axis=0) > MIN_CHANGE


def _course(draws: _Draws, plan: CropPlan, velocity: Float[Array, " 2"]) -> Float[Array, " 2"]:
    """The velocity of the pasted blob."""
    how, least = plan.augmentation, _MIN_SPEED * plan.radii[0] / (jnp.linalg.norm(velocity) + 1e-3)
    course = velocity * jnp.where(how.speed[1] > 1, jnp.maximum(1, least), 1)
    turned = jnp.array([course[1], -course[0]]) * jnp.where(draws.turn < 0.5, 1, -1)
    return jnp.where(how.turned, turned, course) * log_uniform(how.speed, draws.speed)


def _blob_layers(
    plan: CropPlan, patches: Patches, velocity: Float[Array, " 2"], time: Array
) -> tuple[Layers, Float[Array, "frames 2"]]:
    """The blob's mask and masked pixels, and its centre in each frame."""
    how = plan.augmentation
    time = jnp.where(how.frozen, 0, time)
    frames = jnp.where(how.frozen, patches.blob[len(time) // 2], patches.blob)
    path = plan.origin + velocity * time
    radii = plan.radii * (1 + _RADIUS_GROWTH * plan.speed_up * abs(time))
    mask = imaging.cut_out(frames, patches.blob_background, path, radii)
    mask *= how.pasted & ~how.hidden
    return (
        [jnp.where(how.transposed, x.swapaxes(-1, -2), x) for x in (mask, mask * frames)],
        jnp.where(how.transposed, path[:, ::-1], path),
    )


def _shape_layers(
    draws: _Draws, shape_draws: ShapeDraws, plan: CropPlan, patches: Patches
) -> Layers:
    """The random shape's mask and masked pixels."""
    how = plan.augmentation
    beside = jnp.array([_SHAPE_DROP + _SHAPE_DROP_RANGE * draws.shape_y, 2 * draws.shape_x - 1])
    centre = plan.origin + ~how.hidden * plan.radii * beside
    height = plan.radii[0] * jnp.where(how.hidden, 1, _SHAPE_SIZE)
    mask, pixels = imaging.random_shape(shape_draws, patches.texture, centre, height)
    return [how.with_shape * x for x in (mask, mask * pixels)]


def _cell_labels(
    plan: CropPlan,
    scene: Float[Array, "frames side side"],
    pasted: Float[Array, "side side"],
    cover: Float[Array, "frames side side"],
    crowd: Float[Array, "side side"],
) -> tuple[Bool[Array, "cells cells"], Bool[Array, "cells cells"]]:
    """Positive cells show the anomaly in the middle frame. Negative ones show it in no frame."""
    how, (moving, changing) = plan.augmentation, _motion_masks(scene)
    shown = average_pool(how.anomalous * jnp.where(how.pasted, pasted, moving) * (1 - crowd), CELL)
    swept = jnp.where(how.pasted, cover.max(axis=0), changing)
    positive = _well_covered(shown)
    return positive, ~positive & (average_pool(how.anomalous * swept, CELL) < _MAX_NEGATIVE_COVER)
