"""Finds a backbone's weights, on Hugging Face or in a folder."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from htsnet_jax.errors import UserError
from htsnet_jax.files import hash_files

_FILE = "model.safetensors"


@dataclass(frozen=True)
class Backbone:
    """A file of weights. It is read and hashed once, when first needed."""

    path: Path

    @cached_property
    def digest(self) -> str:
        return hash_files([self.path])

    @cached_property
    def tensors(self) -> dict[str, np.ndarray]:
        try:
            return load_file(self.path)
        except (SafetensorError, TypeError) as error:
            raise UserError(f"{self.path} cannot be read ({error}). Fetch it again.") from None


def find_backbone(name: str) -> Backbone:
    """Finds or downloads the weights. Only safetensors are read: other formats are pickles."""
    if (folder := Path(name).expanduser()).is_dir():
        if not (folder / _FILE).is_file():
            raise UserError(f"{folder} holds no {_FILE}. Put the backbone's there.")
        return Backbone(folder / _FILE)
    import huggingface_hub

    try:
        return Backbone(Path(huggingface_hub.hf_hub_download(name, _FILE)))
    except Exception as error:  # A cut download raises the errors of whichever client made it.
        raise UserError(
            f"{name} is not a folder, and could not be fetched from Hugging Face "
            f"({type(error).__name__}). Try again, or put its {_FILE} in a folder and give "
            "that as --encoder.backbone."
        ) from None
