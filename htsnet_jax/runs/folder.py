"""The run folder. It needs no path outside itself, so it can be moved."""

import shutil
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from flax.traverse_util import flatten_dict

from htsnet_jax import migrations
from htsnet_jax.checks import PathArgument
from htsnet_jax.config import (
    Config,
    deciding_settings,
    flatten,
    is_for_users,
    with_connected_cues,
    with_settings,
)
from htsnet_jax.config_files import dump_config, parse_settings, read_settings
from htsnet_jax.datasets.download import Backbone
from htsnet_jax.datasets.splits import Split, read_split, write_split
from htsnet_jax.files import (
    atomic_folder,
    hash_files,
    lock_or_refuse,
    read_json,
    read_record,
    write_json,
    write_text,
)
from htsnet_jax.messages import UserError
from htsnet_jax.migrations import RUN_CONFIG, RUN_RECORD
from htsnet_jax.model import resnet
from htsnet_jax.model.cue import Variables
from htsnet_jax.model.detector import Detector
from htsnet_jax.model.motion.encoder import EXCEPTIONS, TAUGHT
from htsnet_jax.model.own_encoder import fingerprint, same_encoder
from htsnet_jax.model.patches.cue import INDEX, PRETRAINED
from htsnet_jax.runs.checkpoints import Checkpoints
from htsnet_jax.runs.recorder import Board, Callback, RunRecorder
from htsnet_jax.runs.records import TestedOn, ThresholdFile, TrainedOn
from htsnet_jax.scoring.events import HeldOutScores
from htsnet_jax.scoring.stream import TrainedModel
from htsnet_jax.training import hosts
from htsnet_jax.training.calibration import Threshold
from htsnet_jax.training.phase import DEPENDS_ON_DATA, phase_lengths
from htsnet_jax.video.camera import Signatures
from htsnet_jax.video.input_spec import InputKind, InputSpec

# docs/usage.md says what each file holds.
_LOCK = "lock"
_CHECKPOINTS, _TIME, _TENSORBOARD = "checkpoints", "time.json", "tensorboard"
_SPLIT, _BACKBONE, _BACKGROUNDS = "split.csv", "backbone.safetensors", "backgrounds.npy"
CLEANED_LABELS, WITHOUT_EVENT = "cleaned_labels.csv", "videos_without_event.csv"
_HELD_OUT, _HASHES = "held_out.npz", "hashes.json"
_THRESHOLD = "threshold.json"
"""Written last, so it marks a finished run."""
_EVALUATION, _VALIDATION, _ABOUT = "eval", "val.json", "about.json"
_ADDED_IN_TRAINING = {EXCEPTIONS, TAUGHT, "pattern", PRETRAINED, INDEX}
"""Variables whose shapes do not follow from the settings."""


@dataclass(frozen=True)
class RunFolder:
    path: Path
    config: Config
    trained_on: TrainedOn
    tested_on: TestedOn
    format: int = migrations.FORMAT
    network: nn.Module | None = None
    """The user's own encoder, if the run has one. Only the caller can supply it."""

    @staticmethod
    def open(path: PathArgument, network: nn.Module | None = None) -> "RunFolder":
        return RunFolder.settings_of(path).using(network)

    @staticmethod
    def settings_of(path: PathArgument) -> "RunFolder":
        """A run whose weights will not be used, so that it needs no encoder."""
        if not (Path(path) / RUN_RECORD).is_file():
            raise UserError(f"{path} is not a run folder. `htsnet train` makes one.")
        return RunFolder._read(Path(path), read_json(Path(path) / RUN_RECORD))

    @staticmethod
    def find(path: Path) -> "RunFolder | None":
        """The run at a path to train into, or None if the path is free. Refuses other files."""
        # A job that was killed while it created the run leaves these behind.
        ours = (_LOCK, RUN_CONFIG) if (path / _LOCK).exists() else ()
        record = read_record(path, RUN_RECORD, "run", ours)
        return None if record is None else RunFolder._read(path, record)

    @staticmethod
    def _read(path: Path, record: dict[str, Any]) -> "RunFolder":
        version, file = migrations.format_of(path, record), path / RUN_CONFIG
        if not file.is_file():
            raise UserError(f"{file} is missing. Copy the run again.")
        try:
            record, settings = migrations.upgrade_run(version, record, read_settings(file))
            parts = [_from_record(kind, record) for kind in (TrainedOn, TestedOn)]
        except KeyError as error:
            raise UserError(f"{path / RUN_RECORD} lacks {error}. Copy the run again.") from None
        config = with_settings(Config(), parse_settings(settings, f"{file}: "))
        if missing := [name for name in deciding_settings(config) if name not in settings]:
            raise UserError(f"{file} lacks the setting {missing[0]}. Copy the run again.")
        return RunFolder(path, config, parts[0], parts[1], version)

    def using(self, network: nn.Module | None) -> "RunFolder":
        """Refuses any encoder but the one that the run was trained with."""
        stored, problem = self.trained_on.encoder, ""
        if stored and not network:
            problem = "an encoder of its user's own. Pass that Flax module from Python, as encoder="
        elif network and not stored:
            problem = "the built-in encoder. Leave out the argument encoder"
        elif network and stored:
            problem = "another encoder. Pass the same module and fields, or train into a new folder"
            with suppress(UserError):
                same = same_encoder(stored, fingerprint(network, self.spec, self.config))
                problem = "" if same else problem
        if problem:
            raise UserError(f"{self.path} was trained with {problem}.")
        return replace(self, network=network)

    # Reading.

    @property
    def name(self) -> str:
        return self.path.resolve().name

    @property
    def spec(self) -> InputSpec:
        return self.trained_on.spec(self.config)

    @property
    def detector(self) -> Detector:
        return Detector.build(self.config, self.spec, bool(self.trained_on.classes), self.network)

    @property
    def finished(self) -> bool:
        return (self.path / _THRESHOLD).exists()

    @property
    def last_step(self) -> int:
        lengths = phase_lengths(self.config, self.detector, bool(self.trained_on.classes))
        return sum(lengths) + len(lengths)

    def about(self) -> dict[str, Any]:
        """When and from how much footage the run was made. Empty for format 1."""
        return read_json(self.path / _ABOUT) if (self.path / _ABOUT).exists() else {}

    def metrics(self) -> dict[str, dict[str, Any]]:
        """Those that are stored, for the test videos and for the validation videos."""
        files = {"test": self.evaluation / "metrics.json", "validation": self.path / _VALIDATION}
        return {part: read_json(file) for part, file in files.items() if file.exists()}

    @property
    def evaluation(self) -> Path:
        """Where the results on the run's own test videos go."""
        return self.path / _EVALUATION

    @property
    def threshold_file(self) -> ThresholdFile:
        if not self.finished:
            raise UserError(
                f"{self.path} has not finished training: it has no {_THRESHOLD}. Run the same "
                "`htsnet train` to resume."
            )
        return ThresholdFile(self.path / _THRESHOLD)

    def threshold(self) -> float:
        return self.threshold_file.read()

    def held_out(self) -> HeldOutScores | None:
        """None for a run that was finished in format 1."""
        if not (file := self._checked(_HELD_OUT)).exists():
            return None
        with np.load(file) as stored:
            parts = np.split(stored["scores"], stored["ends"][:-1])
            return HeldOutScores(parts, float(stored["segments"]))

    def training_time(self) -> tuple[float, str]:
        """The seconds of training up to the last checkpoint, and the devices last used."""
        if not (self.path / _TIME).exists():
            return 0.0, ""
        stored = read_json(self.path / _TIME)
        return stored["seconds"], stored["device"]

    def split(self) -> Split:
        return read_split(self.path / _SPLIT)

    def backbone(self) -> Backbone | None:
        """The run's own copy of its backbone, if it has one."""
        return Backbone(self.path / _BACKBONE) if (self.path / _BACKBONE).exists() else None

    def backgrounds(self) -> Signatures | None:
        file = self._checked(_BACKGROUNDS)
        has_scene = self.spec.kind is InputKind.FRAMES
        return np.load(file) if has_scene or file.exists() else None

    def variables(self, trained: Variables | None = None) -> Variables:
        """The latest weights, or those just `trained`, with any backbone, on the first device."""
        variables = trained or self._restore_variables()
        if self.spec.kind is InputKind.BACKBONE:
            tensors = Backbone(self._checked(_BACKBONE)).tensors
            variables = variables | {"backbone": resnet.from_torch(tensors)}
        return jax.device_put(jax.device_get(variables))

    def model(self, variables: Variables | None = None) -> TrainedModel:
        """The finished model. Pass the result of `variables` if it has been read already."""
        threshold, classes = self.threshold(), self.trained_on.classes
        variables = variables or self.variables()
        return TrainedModel(
            self.config, self.detector, variables, threshold, classes, self.backgrounds()
        )

    @property
    def _hashed(self) -> bool:
        return self.format >= migrations.FIRST_WITH_HASHES

    def _checked(self, name: str) -> Path:
        """The path of a file that training wrote. It is refused if it has changed since."""
        file = self.path / name
        if self._hashed and self.finished:
            stored = read_json(self.path / _HASHES).get(name)
            if stored != (hash_files([file]) if file.exists() else None):
                raise UserError(f"{file} is damaged or missing. Copy the run again.")
        return file

    def _restore_variables(self) -> Variables:
        folder = self.path / _CHECKPOINTS
        # Orbax would fall back to an earlier step in silence.
        if self.finished and not (last := folder / str(self.last_step)).is_dir():
            raise UserError(
                f"The run's last checkpoint, {last}, is missing, or config.yaml was edited. "
                "Copy the run again."
            )
        if folder.is_dir():
            with Checkpoints.open(folder, self._hashed, read_only=True) as checkpoints:
                if checkpoints.latest_step is not None:
                    return self._fitting(checkpoints.restore("variables")["variables"])
        raise UserError(f"{self.path} has no checkpoint. Run `htsnet train` to make one.")

    def _fitting(self, variables: Variables) -> Variables:
        """Refuses variables of another model. Training may add some, and let a memory grow."""

        def shapes(tree: Variables) -> dict[Any, tuple[int, ...]]:
            flat = flatten_dict(tree)
            kept = (path for path in flat if _ADDED_IN_TRAINING.isdisjoint(path))
            return {path: flat[path].shape[1 if "memory" in path else 0 :] for path in kept}

        initial = jax.eval_shape(lambda: self.detector.init(jax.random.key(0)))
        if shapes(variables) != shapes(initial):
            raise UserError(
                f"The weights in {self.path} do not fit its config.yaml, which may have been "
                "edited. Copy the run again."
            )
        return variables

    # Resuming.

    def changes_to(self, config: Config) -> list[str]:
        """How the run's settings differ from those of a command, in words."""
        old, new = (deciding_settings(with_connected_cues(each)) for each in (self.config, config))
        defaults, added = flatten(Config()), migrations.added_since(self.format)
        # A default yields to the run's value if the data decides it, or if the model has changed.
        yielding = {*DEPENDS_ON_DATA, *added, *(k for k in new if added and not is_for_users(k))}
        given = {k: v for k, v in new.items() if v != defaults[k] or k not in yielding}
        return [f"{k} is {old[k]}, not {v}" for k, v in given.items() if old.get(k, v) != v]

    def config_to_resume(self, config: Config) -> Config:
        """The run's settings on the command's machine. Any other difference is refused."""
        if changes := self.changes_to(config):
            raise UserError(
                f"{self.path} holds a run with other settings: {'; '.join(changes)}. "
                f"Resume it with --config {self.path / RUN_CONFIG}, or choose another --out."
            )
        return replace(self.config, machine=config.machine)

    def require_trained_on(self, digest: str) -> None:
        if digest != self.trained_on.train_digest:
            raise UserError(f"{self.path} was trained on other data. Choose another --out.")

    # Writing. Only the leading host does this, while it holds the lock.

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other jobs out."""
        self.path.mkdir(parents=True, exist_ok=True)
        busy = f"{self.path} is in use by another job. Wait, or choose another --out."
        with lock_or_refuse(self.path / _LOCK, busy):
            yield

    def begin(
        self, backgrounds: Signatures | None, split: Split | None, backbone: Backbone | None
    ) -> None:
        """Writes what is known before training, whether the run is new or resumed."""
        if earlier := RunFolder.find(self.path):
            # Another job may have created it since this one looked.
            earlier.using(self.network).config_to_resume(self.config)
            earlier.require_trained_on(self.trained_on.train_digest)
            self.store_tested_on()
        else:
            # A later job that names this file must not try to join the same hosts.
            alone = {"cluster": False, "coordinator": None, "processes": 1, "process": 0}
            stored = with_settings(self.config, {f"machine.{k}": v for k, v in alone.items()})
            write_text(self.path / RUN_CONFIG, dump_config(stored))
            record = {"format": self.format} | asdict(self.trained_on) | asdict(self.tested_on)
            write_json(self.path / RUN_RECORD, record)
        with atomic_folder(self.path) as folder:
            if split:
                write_split(folder / _SPLIT, split)
            if backgrounds is not None:
                np.save(folder / _BACKGROUNDS, backgrounds)
            if backbone and not self.backbone():
                shutil.copyfile(backbone.path, folder / _BACKBONE)

    def store_validation(self, metrics: dict[str, Any]) -> None:
        write_json(self.path / _VALIDATION, metrics)

    def store_tested_on(self) -> None:
        write_json(
            self.path / RUN_RECORD, read_json(self.path / RUN_RECORD) | asdict(self.tested_on)
        )

    @contextmanager
    def recorder(
        self, callback: Callback | None = None, began: float | None = None
    ) -> Iterator[RunRecorder]:
        """Every host opens this, since all of them save checkpoints together.

        `began` is the monotonic time at which the work started, if that was earlier.
        """
        earlier, leader = self.training_time()[0], hosts.is_leader()
        earlier += time.monotonic() - began if began else 0

        def store_time(seconds: float) -> None:
            if leader:
                spent = {"seconds": earlier + seconds, "device": hosts.describe()}
                write_json(self.path / _TIME, spent)

        with Checkpoints.open(self.path / _CHECKPOINTS, self._hashed) as checkpoints:
            logs = self.path.resolve() / _TENSORBOARD
            with closing(Board(logs)) if leader else nullcontext() as board:
                yield RunRecorder(checkpoints, board, store_time, callback if leader else None)

    def finish(self, threshold: Threshold, about: dict[str, Any]) -> None:
        write_json(self.path / _ABOUT, about)
        if threshold.held_out:
            parts, segments = threshold.held_out
            ends = np.cumsum([len(part) for part in parts])
            np.savez(
                self.path / _HELD_OUT, scores=np.concatenate(parts), ends=ends, segments=segments
            )
        files = (self.path / name for name in (_BACKGROUNDS, _BACKBONE, _HELD_OUT))
        write_json(self.path / _HASHES, {f.name: hash_files([f]) for f in files if f.exists()})
        ThresholdFile(self.path / _THRESHOLD).write(threshold.value, **threshold.method)


def _from_record(kind: Any, record: dict[str, Any]) -> Any:
    values = (record[field.name] for field in fields(kind))
    return kind(*(tuple(value) if isinstance(value, list) else value for value in values))
