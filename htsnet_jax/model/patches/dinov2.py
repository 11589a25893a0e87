"""The first blocks of DINOv2 (Oquab et al., 2023), which describe each patch of an image."""

from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

PATCH = 14
"""The side of a patch, in pixels."""
_HEAD_WIDTH = 64
_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)
_CUBIC = -0.75
"""The parameter of the cubic kernel with which the position embedding was meant to be resized."""


class Block(nn.Module):
    @nn.compact
    def __call__(self, x: Float[Array, "tokens width"], _: None) -> tuple[Array, Array]:
        """Gives the tokens twice: for the next block, and for `nn.scan` to collect."""
        count, width = x.shape
        qkv = nn.Dense(3 * width, name="qkv")(nn.LayerNorm(name="norm_1")(x))
        query, key, value = qkv.reshape(count, 3, -1, _HEAD_WIDTH).transpose(1, 2, 0, 3)
        logits = query @ key.swapaxes(1, 2) / _HEAD_WIDTH**0.5
        # Dividing after the product saves a CPU one pass over the weights.
        weights = jnp.exp(logits - logits.max(axis=-1, keepdims=True))
        attended = (weights @ value / weights.sum(axis=-1, keepdims=True)).swapaxes(0, 1)
        attended = nn.Dense(width, name="out")(attended.reshape(count, width))
        x += self.param("scale_1", nn.initializers.ones, (width,)) * attended
        hidden = nn.Dense(4 * width, name="hidden")(nn.LayerNorm(name="norm_2")(x))
        hidden = nn.Dense(width, name="back")(nn.gelu(hidden, approximate=False))
        x += self.param("scale_2", nn.initializers.ones, (width,)) * hidden
        return x, x


class DinoV2(nn.Module):
    taps: tuple[int, ...]
    """The tokens are taken after these numbers of blocks."""
    width: int

    @nn.compact
    def __call__(
        self, rgb: Float[Array, "height width 3"]
    ) -> Float[Array, "rows columns taps channels"]:
        """Each patch's tokens, as the next block's first layer norm gives them."""
        rows, columns = rgb.shape[0] // PATCH, rgb.shape[1] // PATCH
        x = ((rgb / 255 - _MEAN) / _DEVIATION).reshape(rows, PATCH, columns, PATCH, 3)
        x = nn.Dense(self.width, name="patches")(x.swapaxes(1, 2).reshape(rows * columns, -1))
        x += self.param("positions", nn.initializers.zeros, x.shape)
        x = jnp.concatenate([self.param("first", nn.initializers.zeros, (1, self.width)), x])
        blocks = nn.scan(
            Block, variable_axes={"params": 0}, split_rngs={"params": True}, length=max(self.taps)
        )
        _, after = blocks(name="blocks")(x, None)
        tokens = [nn.LayerNorm(name=f"tap_{tap}")(after[tap - 1, 1:]) for tap in self.taps]
        return jnp.stack(tokens, axis=1).reshape(rows, columns, len(tokens), self.width)


def from_transformers(
    tensors: Mapping[str, np.ndarray], taps: tuple[int, ...], grid: tuple[int, int]
) -> dict[str, Any]:
    """DinoV2's parameters for this many rows and columns of patches, from a Dinov2Model's."""

    def norm(name: str) -> dict[str, np.ndarray]:
        return {"scale": tensors[f"{name}.weight"], "bias": tensors[f"{name}.bias"]}

    def dense(*names: str) -> dict[str, np.ndarray]:
        kernel = np.concatenate([tensors[f"{name}.weight"] for name in names]).T
        return {"kernel": kernel, "bias": np.concatenate([tensors[f"{n}.bias"] for n in names])}

    def block(name: str) -> dict[str, Any]:
        attention = (f"{name}.attention.attention.{part}" for part in ("query", "key", "value"))
        return {
            "norm_1": norm(f"{name}.norm1"),
            "qkv": dense(*attention),
            "out": dense(f"{name}.attention.output.dense"),
            "scale_1": tensors[f"{name}.layer_scale1.lambda1"],
            "norm_2": norm(f"{name}.norm2"),
            "hidden": dense(f"{name}.mlp.fc1"),
            "back": dense(f"{name}.mlp.fc2"),
            "scale_2": tensors[f"{name}.layer_scale2.lambda1"],
        }

    blocks = [block(f"encoder.layer.{number}") for number in range(max(taps))]
    kernel = tensors["embeddings.patch_embeddings.projection.weight"].transpose(2, 3, 1, 0)
    positions = tensors["embeddings.position_embeddings"][0]
    side = round((len(positions) - 1) ** 0.5)
    rows, columns = (_cubic_matrix(length, side) for length in grid)
    square = positions[1:].reshape(side, side, -1)
    resized = np.einsum("ia,jb,abc->ijc", rows, columns, square, optimize=True)
    return {
        "patches": {
            "kernel": kernel.reshape(PATCH * PATCH * 3, -1),
            "bias": tensors["embeddings.patch_embeddings.projection.bias"],
        },
        "positions": resized.reshape(-1, positions.shape[1]),
        "first": tensors["embeddings.cls_token"][0] + positions[:1],
        "blocks": jax.tree.map(lambda *arrays: np.stack(arrays), *blocks),
        **{f"tap_{tap}": norm(f"encoder.layer.{tap}.norm1") for tap in taps},
    }


def _cubic_matrix(new: int, old: int) -> Float[np.ndarray, "new old"]:
    """Resizes as PyTorch's bicubic mode does. JAX's own uses another kernel."""
    distance = abs(((np.arange(new) + 0.5) * old / new - 0.5)[:, None] - np.arange(-2, old + 2))
    near = ((_CUBIC + 2) * distance - (_CUBIC + 3)) * distance**2 + 1
    far = _CUBIC * (((distance - 5) * distance + 8) * distance - 4)
    weights = np.where(distance <= 1, near, np.where(distance < 2, far, 0))
    return (weights @ np.eye(old)[np.arange(-2, old + 2).clip(0, old - 1)]).astype(np.float32)
