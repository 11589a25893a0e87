"""The run folder, and the only use of Orbax. It holds no path that it needs, so it can be moved.

run.json         the format version, and what the run was trained on
config.yaml      every setting
checkpoints/     the last two states
time.json        how long training took up to the last of them, and on what
threshold.json   the alarm threshold; written last, so it marks a finished run
split.csv        under a protocol, all its folds
backgrounds.npy  how the scene looks, to tell another camera by
backbone.safetensors
tensorboard/
eval/
"""

import dataclasses
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import jax
import orbax.checkpoint as ocp

from htsnet_jax import hosts
from htsnet_jax.config import SETTLED, Config, recipe
from htsnet_jax.config_files import dump_config, load_config
from htsnet_jax.data.pretrained import read_weights
from htsnet_jax.data.splits import ONE_CLASS
from htsnet_jax.errors import UserError
from htsnet_jax.files import PARTIAL, write_json, write_text
from htsnet_jax.model.detector import Detector, Variables
from htsnet_jax.model.resnet import from_torch

FORMAT = 1
SPLIT, BACKBONE, BACKGROUNDS = "split.csv", "backbone.safetensors", "backgrounds.npy"


@dataclass(frozen=True)
class Origin:
    """What a run was trained on."""

    size: tuple[int, int] | None
    """The working size, in rows and columns; None for feature files."""
    width: int | None = None
    """Of the features from files or a backbone; None for the scene CNN."""
    classes: tuple[str, ...] = ()
    train_digest: str = ""
    videos: tuple[str, ...] = ()
    """Each training video's digest, so that none is ever scored as a test."""
    protocol: str = ONE_CLASS
    fold: int | None = None
    data: str | None = None
    """Where the data last lay; None for the built-in scene."""
    labels: str | None = None
    """Where the labels lay, if not with the data."""
    subset: bool = False
    crops: int | None = None
    """In each row of the feature files."""
    tests: tuple[str, ...] = ()
    """Each test video's digest."""
    labels_digest: str | None = None


@dataclass(frozen=True)
class Run:
    path: Path
    config: Config
    origin: Origin

    @staticmethod
    def open(path: str | Path) -> "Run":
        path = Path(path)
        stored = _read_json(
            path / "run.json", f"{path} is not a run folder. `htsnet train` makes one."
        )
        if (version := stored.pop("format", None)) != FORMAT:
            raise UserError(f"{path} has format {version}, not {FORMAT}. Upgrade htsnet-jax.")
        stored = {name: tuple(v) if isinstance(v, list) else v for name, v in stored.items()}
        return Run(path, load_config(path / "config.yaml"), Origin(**stored))

    @property
    def detector(self) -> Detector:
        return Detector(self.config, self.origin.width, len(self.origin.classes))

    @property
    def finished(self) -> bool:
        return (self.path / "threshold.json").exists()

    def threshold(self) -> float:
        missing = f"{self.path} has not finished training. Run the same `htsnet train` to resume."
        return float(_read_json(self.path / "threshold.json", missing)["threshold"])

    def calibrated_on(self) -> list[str]:
        """The digests of the videos that `htsnet calibrate` was given."""
        return list(json.loads((self.path / "threshold.json").read_bytes()).get("videos", []))

    def set_threshold(self, threshold: float, **method: Any) -> None:
        write_json(self.path / "threshold.json", {"threshold": threshold, **method})

    def changes_to(self, config: Config) -> list[str]:
        """How the run's recipe differs from that one, in words."""
        old, new = recipe(self.config), recipe(config)
        new |= {name: new[name] or old[name] for name in SETTLED}
        return [f"{k} is {old[k]}, not {new[k]}" for k in new if old[k] != new[k]]

    def training_time(self) -> tuple[float, str]:
        """The seconds up to the last checkpoint, over all sittings, and the last one's devices."""
        if not (self.path / "time.json").exists():
            return 0.0, ""
        stored = _read_json(self.path / "time.json", "")
        return stored["seconds"], stored["device"]

    def variables(self) -> Variables:
        """The latest weights, on the default device."""
        shapes = jax.eval_shape(self.detector.init, jax.random.key(0))
        here = jax.sharding.SingleDeviceSharding(jax.local_devices()[0])
        restored = None
        if (self.path / "checkpoints").is_dir():
            with self.checkpoints(read_only=True) as checkpoints:
                restored = checkpoints.restore({"variables": shapes}, here)
        if restored is None:
            raise UserError(f"{self.path} has no checkpoint. Run `htsnet train` to make one.")
        if self.config.encoder.backbone is None:
            return restored["variables"]
        backbone = from_torch(read_weights(self.path / BACKBONE))
        return restored["variables"] | {"backbone": jax.device_put(backbone)}

    @contextmanager
    def checkpoints(self, read_only: bool = False) -> Iterator["Checkpoints"]:
        options = ocp.CheckpointManagerOptions(
            max_to_keep=None if read_only else 2,
            create=not read_only,
            cleanup_tmp_directories=not read_only,
            enable_async_checkpointing=False,
        )
        with ocp.CheckpointManager(self.path.resolve() / "checkpoints", options=options) as manager:
            yield Checkpoints(manager, self)


class Checkpoints:
    def __init__(self, manager: ocp.CheckpointManager, run: Run) -> None:
        self._manager, self._run = manager, run
        self._began = time.monotonic() - run.training_time()[0]

    @property
    def latest(self) -> int | None:
        return self._manager.latest_step()

    def save(self, step: int, items: dict[str, Any]) -> None:
        if step != self.latest:
            parts = {name: ocp.args.StandardSave(tree) for name, tree in items.items()}
            self._manager.save(step, args=ocp.args.Composite(**parts), force=True)
            if hosts.is_leader():
                spent = {"seconds": time.monotonic() - self._began, "device": hosts.describe()}
                write_json(self._run.path / "time.json", spent)

    def restore(self, like: dict[str, Any], sharding: jax.sharding.Sharding) -> Any:
        """The latest state, or None. The sharding lets it come from other devices."""
        if self.latest is None:
            return None
        like = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), like
        )
        parts = {name: ocp.args.StandardRestore(tree) for name, tree in like.items()}
        try:
            restored = self._manager.restore(self.latest, args=ocp.args.Composite(**parts))
        except Exception as error:  # Orbax and TensorStore raise plain Exception for a bad file.
            raise UserError(
                f"{self._manager.directory / str(self.latest)} is damaged, or config.yaml was "
                f"edited. Copy the run again. ({str(error).splitlines()[0][:200]})"
            ) from error
        return {name: restored[name] for name in like}


@contextmanager
def claim(path: Path, config: Config, origin: Origin) -> Iterator[Run]:
    """Creates the run, or reopens it if it is the same run, and keeps other jobs out."""
    _require_no_other_files(path)
    path.mkdir(parents=True, exist_ok=True)
    with locked(path):
        if (path / "run.json").exists():
            if Run.open(path).origin.train_digest != origin.train_digest:
                raise UserError(f"{path} was trained on other data. Choose another --out.")
            require_same_recipe(path, config)
        # How this job found its hosts must not come back with a later one that names the file.
        alone = dataclasses.replace(
            config.machine, cluster=False, coordinator=None, processes=1, process=0
        )
        write_text(path / "config.yaml", dump_config(dataclasses.replace(config, machine=alone)))
        write_json(path / "run.json", {"format": FORMAT, **dataclasses.asdict(origin)})
        yield Run(path, config, origin)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """The operating system drops this lock when its holder dies."""
    try:
        lock = filelock.FileLock(path / "lock").acquire(blocking=False)
    except filelock.Timeout:
        raise UserError(
            f"{path} is in use by another job. Wait, or choose another --out."
        ) from None
    with lock:
        yield


def require_same_recipe(path: Path, config: Config) -> None:
    """Refuses a path that holds anything but a run with these settings."""
    if not (path / "run.json").exists():
        return _require_no_other_files(path)
    if changes := Run.open(path).changes_to(config):
        raise UserError(
            f"{path} holds a run with other settings: {'; '.join(changes)}. "
            f"Resume it with --config {path / 'config.yaml'}, or choose another --out."
        )


def _read_json(path: Path, missing: str) -> dict[str, Any]:
    if not path.is_file():
        raise UserError(missing)
    try:
        return json.loads(path.read_bytes())
    except ValueError:
        raise UserError(f"{path} is damaged. Copy the run again.") from None


def _require_no_other_files(path: Path) -> None:
    if path.exists() and not (path / "run.json").exists():
        ours = {"lock", "config.yaml"} if (path / "lock").exists() else set()
        if not path.is_dir() or any(
            p.name not in ours and not p.name.startswith(PARTIAL) for p in path.iterdir()
        ):
            raise UserError(f"{path} exists and is not a run folder. Choose another --out.")
