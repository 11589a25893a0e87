"""Checks the array shapes in the model's signatures while the tests run."""

import sys

from jaxtyping import install_import_hook

# jaxtyping 0.3's hook fails on Python 3.15.
if sys.version_info < (3, 15):
    install_import_hook("htsnet_jax.model", "beartype.beartype")
