"""Video anomaly detection in JAX. Names are imported on first use, since JAX is slow to import."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

_MODULES = {
    "Config": "config",
    "Model": "commands.model",
    "UserError": "errors",
    "bench": "commands.bench",
    "calibrate": "commands.calibrate",
    "download": "datasets.download",
    "evaluate": "commands.evaluate",
    "evaluate_scores": "commands.evaluate",
    "info": "commands.info",
    "load": "commands.load",
    "load_config": "config_files",
    "predict": "commands.predict",
    "read_segments": "commands.load",
    "table": "commands.table",
    "train": "commands.train",
    "watch": "commands.watch",
}
__all__ = list(_MODULES)

if TYPE_CHECKING:
    from htsnet_jax.commands.bench import bench as bench
    from htsnet_jax.commands.calibrate import calibrate as calibrate
    from htsnet_jax.commands.evaluate import evaluate as evaluate
    from htsnet_jax.commands.evaluate import evaluate_scores as evaluate_scores
    from htsnet_jax.commands.info import info as info
    from htsnet_jax.commands.load import load as load
    from htsnet_jax.commands.load import read_segments as read_segments
    from htsnet_jax.commands.model import Model as Model
    from htsnet_jax.commands.predict import predict as predict
    from htsnet_jax.commands.table import table as table
    from htsnet_jax.commands.train import train as train
    from htsnet_jax.commands.watch import watch as watch
    from htsnet_jax.config import Config as Config
    from htsnet_jax.config_files import load_config as load_config
    from htsnet_jax.datasets.download import download as download
    from htsnet_jax.errors import UserError as UserError


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
