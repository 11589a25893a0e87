"""Video anomaly detection in JAX. __init__.pyi lists the public names.

They are imported on first use, since JAX is slow to import.
"""

import os
import sys

import lazy_loader

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

_forked_after_jax = False


def _note_fork() -> None:
    global _forked_after_jax
    bridge = sys.modules.get("jax._src.xla_bridge")  # JAX has no public way to ask this.
    _forked_after_jax = bool(bridge and bridge._backends)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
