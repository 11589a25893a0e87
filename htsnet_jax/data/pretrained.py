"""Finds a backbone's weights, on Hugging Face or in a folder."""

from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from htsnet_jax.errors import UserError

_FILE = "model.safetensors"


def find_weights(name: str) -> Path:
    """Only safetensors files are read: the other formats are pickles."""
    if (folder := Path(name).expanduser()).is_dir():
        if not (folder / _FILE).is_file():
            raise UserError(f"{folder} holds no {_FILE}. Put the backbone's there.")
        return folder / _FILE
    import huggingface_hub

    try:
        return Path(huggingface_hub.hf_hub_download(name, _FILE))
    except (OSError, ValueError) as error:
        raise UserError(
            f"{name} is not a folder, and could not be fetched from Hugging Face "
            f"({type(error).__name__}). Put its {_FILE} in a folder and give that as "
            "--encoder.backbone."
        ) from None


def read_weights(path: Path) -> dict[str, np.ndarray]:
    try:
        return load_file(path)
    except (SafetensorError, TypeError) as error:
        raise UserError(f"{path} cannot be read ({error}). Fetch it again.") from None
