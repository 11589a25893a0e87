"""Puts a user's Flax module in place of an encoder's trunk, and recognises that module again."""

import inspect
from dataclasses import field
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Float, Real

from htsnet_jax.config import CELL, Config
from htsnet_jax.files import hash_json
from htsnet_jax.messages import UserError
from htsnet_jax.model.features import Projection
from htsnet_jax.model.motion.encoder import MotionEncoder
from htsnet_jax.video.input_spec import InputSpec

Fingerprint = dict[str, Any]
"""A hash of a module's weight shapes, and its outputs with fixed weights. It names no code."""

_CHANNELS = "output channels"
"""They count as a weight, since they fix the shape of the next layer's."""
_PROBES = 16
_TOLERANCE, _HALF_TOLERANCE = 5e-4, 0.03
"""Two outputs differ if their distance is over this share of their length: for a module in float32,
and for one that uses 16 bits, whose rounding depends on the device."""


class OwnFrameEncoder(MotionEncoder):
    network: nn.Module = field(kw_only=True)

    def trunk(
        self, segments: Real[Array, "n frames height width"], train: bool, _inputs: Array | None
    ) -> Float[Array, "n rows columns channels"]:
        """The module's feature map, resized to the cells."""
        count, _, height, width = segments.shape
        x = self.network(segments / jnp.float32(255), **_mode(self.network, train))
        shape = count, height // CELL, width // CELL, x.shape[-1]
        return jax.image.resize(x[:, None, None] if x.ndim == 2 else x, shape, "linear")


class OwnFeatureEncoder(Projection):
    network: nn.Module = field(kw_only=True)

    def trunk(self, rows: Float[Array, "n crops d"], train: bool) -> Float[Array, "n crops c"]:
        x = self.network(rows.reshape(-1, rows.shape[-1]), **_mode(self.network, train))
        return x.reshape(*rows.shape[:2], -1)


def _mode(network: Any, train: bool) -> dict[str, Any]:
    """Whichever of the usual arguments the module takes."""
    known = dict.fromkeys(("train", "training", "is_training"), train)
    known |= dict.fromkeys(("deterministic", "use_running_average"), not train)
    return {name: known[name] for name in inspect.signature(network).parameters if name in known}


def fingerprint(network: nn.Module, spec: InputSpec, config: Config) -> Fingerprint:
    """Also refuses a module that cannot be trained on this input."""
    spec = spec.after_backbone
    whole = spec.segment_shape if spec.is_video else (spec.feature_dim,)
    shapes = _weight_shapes(network, whole)
    if spec.is_video:
        crop = spec.frames, *(min(side, config.training.crop) - CELL for side in spec.size)
        if _weight_shapes(network, crop) != shapes:
            raise UserError(
                "The encoder's weights or channels depend on the size of its input, but it trains "
                "on crops and scores whole frames. Use convolutions, with the channels last."
            )
    # RandomState's stream is frozen, so these weights are the same with every NumPy.
    random, weights = np.random.RandomState(0), {}
    for path, shape in sorted(shapes.items()):
        values = random.uniform(-2, 2, shape) / np.sqrt(np.prod(shape[:-1]))
        weights[path] = (0.5 + abs(values) if path[0] == "batch_stats" else values).astype("f4")
    inputs = random.uniform(size=(2, *whole)).astype("f4")
    with jax.default_matmul_precision("highest"):
        apply = jax.jit(lambda v, x: network.apply(v, x, **_mode(network, False)))
        halves = "f16" in str(jax.make_jaxpr(apply)(unflatten_dict(weights), inputs))
        outputs = np.nan_to_num(np.asarray(apply(unflatten_dict(weights), inputs), float)).ravel()
    probes = [float(outputs @ random.uniform(-1, 1, len(outputs))) for _ in range(_PROBES)]
    return {"shapes": hash_json(sorted(shapes.items())), "outputs": probes, "halves": halves}


def same_encoder(first: Fingerprint, second: Fingerprint) -> bool:
    distance = np.linalg.norm(np.subtract(first["outputs"], second["outputs"]))
    tolerance = _HALF_TOLERANCE if first["halves"] else _TOLERANCE
    close = distance <= tolerance * np.linalg.norm(first["outputs"])
    return first["shapes"] == second["shapes"] and bool(close)


def _weight_shapes(network: nn.Module, shape: tuple[int, ...]) -> dict[Any, tuple[int, ...]]:
    def init(key: Array) -> Any:
        keys = {"params": key, "dropout": key}
        x = jnp.zeros((2, *shape))
        variables = network.init(keys, x, **_mode(network, True))
        network.apply(variables, x, rngs={"dropout": key}, mutable=True, **_mode(network, True))
        return network.apply(variables, x, **_mode(network, False)), variables

    given = f"(n, {str(shape)[1:].replace(',)', ')')}"
    try:
        hash(network)
        output, variables = jax.eval_shape(init, jax.random.key(0))
    except Exception as error:  # The module is the user's code, and may raise anything.
        raise UserError(
            f"The encoder fails on an input of the shape {given}. It may use batch norm and the "
            f"random stream 'dropout' only while its argument `train` is true. {error}"
        ) from error
    dimensions = (2, 4) if len(shape) > 1 else (2,)
    if getattr(output, "ndim", 0) not in dimensions or output.shape[0] != 2:
        wanted = (
            "(n, rows, columns, channels) or (n, channels)" if 4 in dimensions else "(n, channels)"
        )
        raise UserError(
            f"For an input of the shape {given} with n = 2, the encoder gives "
            f"{jax.tree.map(lambda x: x.shape, output)}. It must give one array of {wanted}."
        )
    if other := sorted(set(variables) - {"params", "batch_stats"}):
        raise UserError(f"The encoder has {other[0]!r} variables; use only params and batch_stats.")
    shapes = {path: weight.shape for path, weight in flatten_dict(variables).items()}
    return shapes | {("params", _CHANNELS): output.shape[-1:]}
