"""The versions and the hash of the weights, which results record."""

import hashlib
import platform
from importlib.metadata import version
from typing import Any

import jax
import numpy as np

from htsnet_jax import __version__


def versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("jax", "flax", "jraph", "optax", "numpy")}
    return {"htsnet-jax": __version__, "python": platform.python_version(), **libraries}


def hash_weights(variables: Any) -> str:
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(variables):
        digest.update(np.asarray(leaf).tobytes())
    return digest.hexdigest()
