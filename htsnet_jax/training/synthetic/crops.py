"""Makes training crops with a label for each cell, by applying augmentations to normal footage."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, UInt8

from htsnet_jax.config import CELL, Training
from htsnet_jax.model.operations import average_pool
from htsnet_jax.training.data.blobs import MIN_CHANGE
from htsnet_jax.training.synthetic import imaging
from htsnet_jax.training.synthetic.imaging import Draws, Layers
from htsnet_jax.training.synthetic.sampling import CropPatches, CropPlan
from htsnet_jax.training.synthetic.weather import disturb

_MIN_SPEED = 0.08
"""A blob whose speed is raised starts from at least this many of its half-heights a frame."""
_NUDGE = 0.02
_RADIUS_GROWTH = 0.08
"""The velocity is an estimate, so the cut-out grows by this share a frame from the middle."""
_SHAPE_DROP, _SHAPE_DROP_RANGE, _SHAPE_SIZE = 0.25, 0.55, 0.62
"""A shape beside a blob is lower and smaller than it, like a trolley or a bicycle."""
_SHAPE_HEIGHT, _SHAPE_ASPECT, _SHAPE_CONTRAST = (0.45, 1.1), (0.7, 1.5), (0.7, 2.5)
_MAX_SHAPE_RADIUS = 0.4
"""As a share of the crop's side."""
_LUMP_DEPTH = 0.175
_DARKEST, _GREY_RANGE, _GREY_SKEW = 20, 200, 1.5
"""A random shape's mean grey level. Dark ones are more common."""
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


def synthesise(
    key: Array, plan: CropPlan, patches: UInt8[Array, "n patches side side"], settings: Training
) -> Crop:
    crop_key, box_key, light_key, weather_key = jax.random.split(key, 4)
    crops = jax.vmap(_crop)(jax.random.split(crop_key, len(patches)), plan, patches)
    if settings.occluded:
        crops = _occlude(box_key, crops, settings.occluded)
    pixels = imaging.vary_light_and_noise(light_key, crops.pixels)
    return crops._replace(pixels=disturb(weather_key, pixels, settings))


def _occlude(key: Array, crops: Crop, share: float) -> Crop:
    """What stands still is the appearance cue's to find, so the cells under the box are normal."""
    side, draws = crops.pixels.shape[-1], Draws(key, (len(crops.pixels), 1, 1))
    axis = (jnp.arange(side) + 0.5) / side
    rows = abs(axis[:, None] - draws.uniform()) < draws.log_uniform(_BOX_RADIUS)
    columns = abs(axis - draws.uniform()) < draws.log_uniform(_BOX_RADIUS)
    box = rows & columns & draws.chance(share)
    cover = average_pool(box.astype(jnp.float32), CELL)
    pixels = jnp.where(box[:, None], draws.uniform(0, 255)[:, None], crops.pixels)
    return Crop(pixels, crops.positive & (cover < 0.5), crops.negative | (cover == 1))


def _crop(key: Array, plan: CropPlan, stacked: Array) -> Crop:
    draws = Draws(key)
    patches, how = CropPatches.split(stacked.astype(jnp.float32)), plan.augmentation
    middle = len(patches.scene) // 2
    time = (jnp.arange(len(patches.scene)) - middle)[:, None]
    velocity = imaging.blob_velocity(patches.blob[middle - 1 : middle + 2], plan.origin, plan.radii)
    track = plan.target + _course(draws, plan, velocity) * time
    scale = draws.log_uniform(how.size) * jnp.array([1, draws.log_uniform(how.widen)])

    cover, paint = imaging.warp(*_blob_layers(plan, patches, velocity, time), track, scale)
    shape, still = _shape_layers(draws, plan, patches), jnp.broadcast_to(plan.origin, track.shape)
    shape_cover, shape_paint = imaging.warp(shape, still, track, scale)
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


def _course(draws: Draws, plan: CropPlan, velocity: Float[Array, " 2"]) -> Float[Array, " 2"]:
    """The velocity of the pasted blob."""
    # At an empty place the velocity is zero, so this picks a direction.
    velocity += draws.pair(-_NUDGE, _NUDGE)
    how, least = plan.augmentation, _MIN_SPEED * plan.radii[0] / (jnp.linalg.norm(velocity) + 1e-4)
    course = velocity * jnp.where(how.speed[1] > 1, jnp.maximum(1, least), 1)
    turned = jnp.array([course[1], -course[0]]) * jnp.where(draws.chance(0.5), 1, -1)
    return jnp.where(how.turned, turned, course) * draws.log_uniform(how.speed)


def _blob_layers(
    plan: CropPlan, patches: CropPatches, velocity: Float[Array, " 2"], time: Array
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


def _shape_layers(draws: Draws, plan: CropPlan, patches: CropPatches) -> Layers:
    """The random shape's mask and masked pixels."""
    how, texture = plan.augmentation, patches.texture
    beside = jnp.array([_SHAPE_DROP + draws.uniform(0, _SHAPE_DROP_RANGE), draws.uniform(-1, 1)])
    centre = plan.origin + jnp.where(how.hidden, 0, plan.radii * beside)
    height = (
        plan.radii[0] * jnp.where(how.hidden, 1, _SHAPE_SIZE) * draws.log_uniform(_SHAPE_HEIGHT)
    )
    width = jnp.minimum(height * draws.log_uniform(_SHAPE_ASPECT), _MAX_SHAPE_RADIUS * len(texture))
    mask = imaging.random_shape(
        draws, texture.shape, centre, jnp.array([height, width]), _LUMP_DEPTH
    )
    pattern = (texture - texture.mean()) * draws.log_uniform(_SHAPE_CONTRAST)
    pixels = jnp.clip(pattern + _DARKEST + _GREY_RANGE * draws.uniform() ** _GREY_SKEW, 0, 255)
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
