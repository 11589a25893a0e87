"""The data that a command is aimed at, and how it is known again."""

from collections.abc import Sequence
from pathlib import Path

from htsnet_jax.config import Config
from htsnet_jax.console import log
from htsnet_jax.data import scene
from htsnet_jax.data.layout import Dataset, find_dataset
from htsnet_jax.data.sources import Source
from htsnet_jax.data.store import cache_folder
from htsnet_jax.files import hash_files, hash_json


def open_dataset(data: str | Path | None, config: Config, fps: float | None = None) -> Dataset:
    """None is the built-in scene."""
    if data is not None:
        return find_dataset(Path(data), fps or config.fps)
    log.info(scene.NOTICE)
    root = cache_folder(config) / f"scene-{hash_files([Path(scene.__file__)])[:12]}"
    if not root.exists():
        scene.write_scene(root)
    return find_dataset(root, scene.FPS)


def digest_of(sources: Sequence[Source]) -> str:
    return hash_json([(source.digest(), source.category) for source in sources])
