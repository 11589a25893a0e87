"""The versions and the hash of the weights, which results record."""

import platform
from importlib.metadata import version
from typing import Any

import jax

from htsnet_jax import __version__
from htsnet_jax.files import hash_arrays


def versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("jax", "flax", "jraph", "optax", "numpy")}
    return {"htsnet-jax": __version__, "python": platform.python_version(), **libraries}


def hash_weights(variables: Any) -> str:
    return hash_arrays(jax.tree.leaves(variables))
