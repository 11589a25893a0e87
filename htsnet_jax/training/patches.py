"""Fills the memory of the default appearance cue: normal stills, and DINOv2's normal patches.

The patches come from single frames, so those of passers-by count as normal too. Some of the frames
are also seen in other light, so that shadows, noise and infrared pictures are nothing new.
"""

from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, Int, UInt8
from scipy import ndimage

from htsnet_jax.datasets.download import Backbone
from htsnet_jax.messages import UserError, progress_bar
from htsnet_jax.model.appearance.stills import STILL_FRAMES, median
from htsnet_jax.model.patches import changes, dinov2
from htsnet_jax.model.patches.changes import Thumbnail
from htsnet_jax.model.patches.colour import to_rgb
from htsnet_jax.model.patches.cue import INDEX, PRETRAINED, PatchCue
from htsnet_jax.scoring.stages import call_compiled
from htsnet_jax.training.data.moments import Moment, apply_to_all, moments_of
from htsnet_jax.training.data.selection import farthest_points, spread_sample
from htsnet_jax.training.data.training_set import TrainingSet
from htsnet_jax.training.phase import CueTraining, Setup

_RELIT_SHARE = 3 / 8
"""Of the memory's patches."""
_ADDED_SHARE = 1 / 4
"""`train --from` adds at most this share of a full memory at once."""
_MAX_GROWTH = 3
_SHADOW_SIZE, _SHADOW_EDGE, _SHADOW_DEPTH = (0.02, 0.25), (0.4, 3.0), (0.3, 1.2)
"""As a share of the frame's height, in pixels, and as a logarithm."""
_MAX_BLUENESS, _MAX_NOISE = 0.25, 8.0
_STRAIGHT, _GREY, _NOISY = 0.5, 0.2, 0.3
"""The shares of relit frames that get straight shadows, lose their colour, and get noise."""

Memory = dict[str, Any]


def patch_training(cue: PatchCue, setup: Setup) -> CueTraining:
    def memory() -> Memory:
        assert setup.backbone
        rng = np.random.default_rng(setup.config.seed)
        pretrained = pretrained_for(cue, setup.backbone, rng)
        return _indexed(_memory_of(setup.data, cue, pretrained, rng, 1)) | {PRETRAINED: pretrained}

    more = partial(extended_memory, data=setup.data, cue=cue, seed=setup.config.seed)
    return CueTraining(late_memory=memory, more_memory=more)


def weights_of(backbone: Backbone, taps: tuple[int, ...], grid: tuple[int, int]) -> dict[str, Any]:
    try:
        return dinov2.from_transformers(backbone.tensors, taps, grid)
    except KeyError as error:
        raise UserError(
            f"{backbone.path} is not a DINOv2 model with over {max(taps)} blocks: it lacks "
            f"{error}. Give --patches.backbone the folder of facebook/dinov2-small."
        ) from None


def pretrained_for(cue: PatchCue, backbone: Backbone, rng: np.random.Generator) -> Memory:
    """DINOv2's weights, and a random projection that keeps the distances between tokens."""
    settings = cue.settings
    weights = weights_of(backbone, settings.taps, cue.grid)
    length = len(settings.taps) * weights["first"].shape[1]
    basis = np.linalg.qr(rng.normal(size=(max(length, settings.width), settings.width)))[0]
    projection = basis[:length] * max(1, length / settings.width) ** 0.5
    return {"weights": jax.tree.map(np.float16, weights), "projection": np.float32(projection)}


def extended_memory(memory: Memory, data: TrainingSet, cue: PatchCue, seed: int) -> Memory:
    """The memory with more footage in it. Once it is full, the oldest additions make room."""
    new = _memory_of(data, cue, memory[PRETRAINED], np.random.default_rng(seed), _ADDED_SHARE)
    for name, added in new.items():
        first = cue.settings.memory if name.startswith("token") else cue.appearance.memory
        both = np.concatenate([memory[name], added])
        new[name] = np.concatenate([both[:first], both[first:][-_MAX_GROWTH * first :]])
    return _indexed(memory | new)


def _indexed(memory: Memory) -> Memory:
    stills = Thumbnail(memory["grey"], memory["colour"])
    return memory | {INDEX: np.asarray(jax.jit(changes.index_of)(stills))}


def _memory_of(
    data: TrainingSet, cue: PatchCue, pretrained: Memory, rng: np.random.Generator, share: float
) -> Memory:
    """It takes the most varied moments, so it keeps rare states, also held-out ones."""
    moments, settings = moments_of(data, cue.stills), cue.settings
    times = np.array([moment.time_s for moment in moments], np.float32)
    stills, still_points, frame_points = apply_to_all(
        partial(_stills, cue), moments, Moment.pictures, Moment.colours
    )

    def varied(points: np.ndarray, count: int) -> Int[np.ndarray, " n"]:
        return farthest_points(points, min(max(1, round(share * count)), len(points)))

    kept, seen = varied(still_points, cue.appearance.memory), varied(frame_points, settings.frames)
    relit = np.resize(seen, round(share * settings.relit))
    pretrained, tokens, token_times = jax.device_put(pretrained), [], []
    groups = (seen, 1 - _RELIT_SHARE, False), (relit, _RELIT_SHARE, True)
    with progress_bar("Remembering", len(seen) + len(relit)) as update:
        for chosen, part, changes_light in groups:
            found = []
            for number in chosen:
                rgb = _rgb_of(moments[number])
                rgb = relight(rgb, rng) if changes_light else rgb
                found.append(call_compiled(cue.tokens, pretrained, rgb))
                update(advance=1)
            if found:
                every = np.concatenate(found)
                sample = spread_sample(every, round(share * part * settings.memory), rng)
                tokens.append(every[sample])
                token_times.append(times[chosen].repeat(len(found[0]))[sample])
    return {
        "grey": stills.grey[kept],
        "colour": stills.colour[kept],
        "times": times[kept],
        "tokens": np.concatenate(tokens),
        "token_times": np.concatenate(token_times),
    }


@partial(jax.jit, static_argnums=0)
def _stills(
    cue: PatchCue, pictures: UInt8[Array, "n frames h w"], colours: UInt8[Array, "n frames a b 2"]
) -> tuple[Thumbnail, Float[Array, "n d"], Float[Array, "n d"]]:
    """The stills, and the vectors by which to choose among them and among their middle frames."""
    frames = jax.vmap(cue.thumbnails)(pictures, colours)
    stills = Thumbnail(*map(median, frames))
    middle = Thumbnail(*(x[:, STILL_FRAMES // 2] for x in frames))
    return stills, changes.coarse(stills), changes.coarse(middle)


def _rgb_of(moment: Moment) -> Float[np.ndarray, "h w 3"]:
    middle = STILL_FRAMES // 2
    return np.asarray(jax.jit(to_rgb)(moment.pictures()[middle], moment.colours()[middle]))


def relight(
    rgb: Float[np.ndarray, "h w 3"], rng: np.random.Generator
) -> Float[np.ndarray, "h w 3"]:
    """The frame under random shadows. Some also lose their colour, or get a dark scene's noise."""

    def log_uniform(limits: tuple[float, float]) -> float:
        return float(np.exp(rng.uniform(*np.log(limits))))

    size = rgb.shape[:2]
    if rng.random() < _STRAIGHT:
        y, x = np.indices(size) / (size[0] * 2 * np.pi)
        waves = [
            np.sin((y * np.cos(angle) + x * np.sin(angle)) * 5 / log_uniform(_SHADOW_SIZE) + phase)
            for angle, phase in rng.uniform(0, 2 * np.pi, (2, 2))
        ]
        field = waves[0] + rng.random() * waves[1]
    else:
        field = ndimage.gaussian_filter(rng.normal(size=size), size[0] * log_uniform(_SHADOW_SIZE))
    shade = np.float32(field > np.quantile(field, rng.uniform(0.2, 0.8)))
    shade = ndimage.gaussian_filter(shade, log_uniform(_SHADOW_EDGE)) - rng.uniform(0, 0.6)
    blueness = rng.uniform(0, _MAX_BLUENESS) if np.ptp(rgb, axis=2).mean() > 1 else 0
    depth = rng.uniform(*_SHADOW_DEPTH) * (1 + blueness * np.array([1, 0, -1]))
    rgb = rgb * np.exp(-depth * shade[..., None])
    if rng.random() < _GREY:
        rgb = (rgb @ rng.dirichlet([1, 1, 1]))[..., None].repeat(3, axis=2)
    if rng.random() < _NOISY:
        rgb += rng.normal(0, rng.uniform(0, _MAX_NOISE), (*size, 1))
    return rgb.clip(0, 255).astype(np.float32)
