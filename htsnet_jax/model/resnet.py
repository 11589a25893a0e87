"""ResNet-18 as a frozen backbone, with the layer names of timm and torchvision."""

from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Float, Real

from htsnet_jax.messages import UserError
from htsnet_jax.model.encoder import crop_layout

FEATURE_DIM = 512
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class ResNet18(nn.Module):
    @nn.compact
    def __call__(self, images: Real[Array, "n height width 3"]) -> Float[Array, "n h w 512"]:
        """RGB from 0 to 255, to the last feature map."""

        def layer(x: Array, conv: str, norm: str, width: int, size: int, stride: int) -> Array:
            convolve = nn.Conv(
                width,
                (size, size),
                stride,
                size // 2,
                use_bias=False,
                precision="highest",
                name=conv,
            )
            return nn.BatchNorm(use_running_average=True, name=norm)(convolve(x))

        x = (images / 255 - jnp.array(_MEAN)) / jnp.array(_DEVIATION)
        x = nn.relu(layer(x, "conv1", "bn1", 64, 7, 2))
        x = nn.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))
        for stage, width in enumerate((64, 128, 256, FEATURE_DIM), start=1):
            for block in (0, 1):
                name, stride = f"layer{stage}.{block}.", 2 if stage > 1 and block == 0 else 1
                y = nn.relu(layer(x, name + "conv1", name + "bn1", width, 3, stride))
                y = layer(y, name + "conv2", name + "bn2", width, 3, 1)
                if stride > 1:
                    x = layer(x, name + "downsample.0", name + "downsample.1", width, 1, stride)
                x = nn.relu(x + y)
        return x


def from_torch(tensors: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """The Flax variables for a PyTorch state dict."""
    theirs = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "var": "running_var"}
    shapes = jax.eval_shape(ResNet18().init, jax.random.key(0), jnp.zeros((1, 32, 32, 3)))
    variables = {}
    for (collection, module, name), wanted in flatten_dict(shapes).items():
        tensor = tensors.get(key := f"{module}.{theirs.get(name, name)}", np.zeros(0))
        tensor = tensor.transpose(2, 3, 1, 0) if tensor.ndim == 4 else tensor
        if tensor.shape != wanted.shape:
            raise UserError(
                f"encoder.backbone is not a ResNet-18: its {key} is missing or has another shape."
            )
        variables[collection, module, name] = tensor.astype(np.float32)
    if "layer1.2.conv1.weight" in tensors:
        raise UserError("encoder.backbone is a deeper ResNet. It must be a ResNet-18.")
    return unflatten_dict(variables)


def embed(
    variables: Any, segments: Real[Array, "n frames height width 3"]
) -> Float[Array, "n 10 512"]:
    """The middle frame's features in ten crops, cut from the feature maps of it and its mirror."""
    middle = segments[:, segments.shape[1] // 2]
    crops = []
    for image in (middle, middle[:, :, ::-1]):
        grid: Any = ResNet18().apply(variables, image)
        (rows, columns), corners = crop_layout(grid.shape[1:3])
        for y, x in corners[:-1]:
            crops.append(grid[:, y : y + rows, x : x + columns].mean(axis=(1, 2)))
        # On a map this coarse the centre crop would repeat a corner, so the whole map replaces it.
        crops.append(grid.mean(axis=(1, 2)))
    return jnp.stack(crops, axis=1)
