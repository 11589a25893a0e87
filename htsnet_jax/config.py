"""Every setting, with its default and its limits. Lengths are in working pixels."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from htsnet_jax.checks import refuse_url, require_type
from htsnet_jax.errors import UserError

Box = tuple[float, float, float, float]
"""Left, top, right and bottom, as fractions of the frame."""

PRECISIONS = ("float32", "bfloat16")

CELL = 4
"""The side of a heat-map cell, in working pixels."""


class _Rule(NamedTuple):
    wanted: str
    holds: Callable[[Any], Any]


_POSITIVE = _Rule("above 0", lambda value: 0 < value < math.inf)
_NOT_NEGATIVE = _Rule("0 or more, and below 2**31", lambda value: 0 <= value < 2**31)
_SHARE = _Rule("from 0 to 1", lambda value: 0 <= value <= 1)
_POSITIVE_SHARE = _Rule("above 0 and at most 1", lambda value: 0 < value <= 1)
_DROPOUT = _Rule("0 or more, and below 1", lambda value: 0 <= value < 1)
_SIZES = _Rule("a list of numbers above 0", lambda sizes: min(sizes, default=0) > 0)
_BOX = _Rule(
    "[left, top, right, bottom] in fractions from 0 to 1",
    lambda box: 0 <= box[0] < box[2] <= 1 and 0 <= box[1] < box[3] <= 1,
)


@dataclass(frozen=True)
class _Section:
    """A group of settings that checks its own types and values."""

    prefix: ClassVar[str] = ""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            require_type(f"The setting {self.prefix}{field.name}", value, field.type)
            if isinstance(value, np.generic):  # YAML and JSON cannot store these.
                object.__setattr__(self, field.name, value.item())
        self._check()

    def _check(self) -> None:
        raise NotImplementedError

    def _require(self, rule: _Rule, *names: str) -> None:
        for name in names:
            if (value := getattr(self, name)) is not None and not rule.holds(value):
                raise UserError(
                    f"The setting {self.prefix}{name} is {value}; it must be {rule.wanted}."
                )


@dataclass(frozen=True)
class Footage(_Section):
    """How video is cut into segments."""

    prefix = "footage."

    max_rows: int = 160
    """The working height in pixels. Taller frames are scaled down to it."""
    crop: Box = (0.0, 0.0, 1.0, 1.0)
    """The part of the frame to use: [left, top, right, bottom] in fractions of the frame."""
    ignore: tuple[Box, ...] = ()
    """Areas to blank out, such as a clock: a list of boxes like crop."""
    frames: int = 5
    """Frames in a segment; an odd number."""
    gap_s: float = 0.2
    """Seconds between the frames of a segment."""
    stride: int = 2
    """A new segment starts every stride x gap_s seconds."""
    interpolate: bool = True
    """Cross-fade between pictures, skipping repeats and darkness. False takes the nearest frame."""
    stabilise: bool = True
    """Brighten dim frames, and take the camera's own shake and flicker out."""

    def _check(self) -> None:
        self._require(_POSITIVE, "max_rows", "gap_s", "stride")
        self._require(_BOX, "crop")
        self._require(
            _Rule(f"a list of {_BOX.wanted}", lambda b: all(map(_BOX.holds, b))), "ignore"
        )
        self._require(_Rule("odd and at least 3", lambda n: n >= 3 and n % 2), "frames")

    @property
    def segment_period_s(self) -> float:
        return self.stride * self.gap_s


@dataclass(frozen=True)
class Flow(_Section):
    """The Lucas-Kanade optical flow that the CNN takes as input."""

    prefix = "flow."

    scales: tuple[int, ...] = (1, 2, 4)
    """Flow is computed on frames scaled down by each of these. Larger ones follow faster motion."""
    damping: float = 5.0
    """Flow fades to zero where the squared image gradient is below this, in grey levels a pixel."""

    def _check(self) -> None:
        self._require(_Rule("a list of 1, 2 or 4", lambda s: s and set(s) <= {1, 2, 4}), "scales")
        self._require(_POSITIVE, "damping")


@dataclass(frozen=True)
class Encoder(_Section):
    """The CNN of the motion cue, or the two-layer projection that replaces it for features."""

    prefix = "encoder."

    backbone: str | None = None
    """Use a frozen ResNet-18 in place of the CNN: a Hugging Face name, or a folder."""
    precision: str = "float32"
    """The encoder computes in float32 or bfloat16. Weights, graphs and losses stay float32."""
    width: int = 32
    """Channels of the convolutions, and the length of a segment's feature vector."""
    blocks: int = 3
    """The number of residual 3x3 convolutions."""
    places: tuple[int, int, int] = (8, 12, 16)
    """Rows, columns and channels of the learned position embedding."""
    top_cells: int = 24
    """A segment's logit and features are averaged over this many top cells of 4x4 pixels."""
    pixel_scale: float = 3.0
    """Grey levels in a unit of weak training's pixel input. With fewer, it learns faster."""
    exceptions: int = 0
    """`train --from` sets this: the number of stored cells whose unusual motion is normal."""
    projection: int = 256
    """The width of the projection's first layer."""
    dropout: float = 0.5
    """The dropout rate in the projection."""

    def _check(self) -> None:
        self._require(_POSITIVE, "width", "blocks", "top_cells", "pixel_scale", "projection")
        self._require(_Rule(" or ".join(PRECISIONS), PRECISIONS.__contains__), "precision")
        self._require(_NOT_NEGATIVE, "exceptions")
        self._require(_SIZES, "places")
        self._require(_DROPOUT, "dropout")
        refuse_url("encoder.backbone", self.backbone or "")


@dataclass(frozen=True)
class Appearance(_Section):
    """The appearance cue, which compares stills with a memory of normal ones."""

    prefix = "appearance."

    enabled: bool = True
    """Use this cue. It needs frames, no backbone, and training.synthesis true."""
    max_rows: int = 48
    """Frames are halved until they have at most this many rows, to make a still."""
    still_gap_s: float = 1.2
    """A still is the median of five frames this many seconds apart, which removes passers-by."""
    memory: int = 256
    """The number of normal stills that the model keeps."""
    added: int = 0
    """`train --from` sets this: the number of further stills, which have edges of their own."""
    neighbours: int = 3
    """A still is compared with this many of the most similar stills in the memory."""
    accept_after_s: float | None = 300.0
    """A change that stays this many seconds stops being an anomaly. With null, it never does."""
    width: int = 16
    """Channels of the network that compares two stills."""
    persist_s: float = 2.8
    """This cue's logit is its lowest over this many seconds, so a change must last that long."""
    margin: float = 70.0
    """With n held-out segments, logits up to margin / sqrt(n) above theirs count as normal."""
    normal_slope: float = 0.4
    """A factor on how far a logit is below normal, so that faint changes still rank by size."""
    join_s: float = 30.0
    """This cue's events join others at the same place that are at most this many seconds away."""
    steps: int = 2000
    """Training steps for this cue."""
    batch: int = 12
    """Stills in a step, over all devices together."""
    learning_rate: float = 0.004
    """The peak learning rate for this cue."""

    def _check(self) -> None:
        self._require(_POSITIVE, "still_gap_s", "memory", "width", "steps", "batch")
        self._require(_POSITIVE, "learning_rate", "persist_s", "normal_slope")
        self._require(_NOT_NEGATIVE, "margin", "join_s", "added")
        self._require(_Rule("at least 16", lambda rows: rows >= 16), "max_rows")
        self._require(
            _Rule("from 1 to appearance.memory", lambda n: 0 < n <= self.memory), "neighbours"
        )
        self._require(_Rule("from 10 to 3600", lambda s: 10 <= s <= 3600), "accept_after_s")


@dataclass(frozen=True)
class Novelty(_Section):
    """The novelty cue for features and backbones: a segment's distance from those most like it."""

    prefix = "novelty."

    enabled: bool = True
    """Use this cue."""
    memory: int = 64
    """The number of prototypes of normal segments that the model keeps."""
    reach: int = 14
    """A segment is also compared with those of its own video, up to this many away."""
    neighbours: int = 2
    """The nearest prototypes, and the nearest segments, whose distances are averaged."""
    width: int = 128
    """Features are shortened to this length before they are compared."""
    local: float = 0.6
    """This share of the mean distance within reach is subtracted, so that changes count most."""
    weight: float = 6.0
    """A factor on this cue's logit. It is added to the encoder's, which is overconfident."""

    def _check(self) -> None:
        self._require(_POSITIVE, "memory", "reach", "width", "weight")
        self._require(_SHARE, "local")
        most = min(self.memory // 2, self.reach)
        wanted = "from 1 to novelty.reach, and at most half of novelty.memory"
        self._require(_Rule(wanted, lambda n: 0 < n <= most), "neighbours")


@dataclass(frozen=True)
class Graph(_Section):
    """The graph head. The settings from squash to gain apply only if anchored is true."""

    prefix = "graph."

    window: int = 64
    """Segments in one graph. Longer videos are scored in overlapping windows."""
    reach: int | None = 7
    """Edges join segments at most this many apart. With null, both graphs are complete."""
    embedding: tuple[int, ...] = (16,)
    """Widths of the dense layers between the encoder's features and the graphs."""
    hidden: int = 16
    """The width between the two graph layers of a branch."""
    dropout: float = 0.0
    """The dropout rate in the embedding."""
    anchored: bool = True
    """Start from the encoder's logits and learn a correction. False uses the paper's head."""
    squash: float = 1.75
    """Logits are squashed into (-1, 1). Those beyond this value saturate."""
    feature_squash: float = 5.0
    """The same for features and backbones, whose logits spread further."""
    max_correction: float = 0.25
    """The largest learned correction to a squashed logit."""
    decay: float = 0.8
    """A temporal edge has the weight exp(-decay x distance in segments)."""
    logit_width: float = 2.5
    """A similarity edge fades as two logits differ, by a Gaussian with this deviation."""
    sharpness: float = 5.0
    """The initial value of the learned factor on cosine similarities."""
    gain: float = 5.0
    """The initial value of the learned factor on each branch's output."""

    def _check(self) -> None:
        self._require(_POSITIVE, "reach", "hidden", "squash", "feature_squash")
        self._require(_POSITIVE, "logit_width", "sharpness", "gain")
        self._require(_NOT_NEGATIVE, "max_correction", "decay")
        least = 6 * (self.reach or 1)
        self._require(_Rule("over six times graph.reach", lambda size: size > least), "window")
        self._require(_SIZES, "embedding")
        self._require(_DROPOUT, "dropout")


@dataclass(frozen=True)
class Mix(_Section):
    """How often each augmentation is drawn. docs/method.md describes them."""

    prefix = "training.mix."

    untouched: int = 9
    anywhere: int = 1
    pasted: int = 4
    hurried: int = 3
    fast: int = 2
    gliding: int = 2
    pushed: int = 2
    enlarged: int = 1
    misplaced: int = 1
    wide: int = 2
    rolling: int = 1
    lying: int = 1
    blob: int = 2
    towing: int = 1
    riding: int = 1
    crossing: int = 1

    def _check(self) -> None:
        self._require(_NOT_NEGATIVE, *vars(self))


@dataclass(frozen=True)
class Training(_Section):
    """The optimiser and the training crops."""

    prefix = "training."

    batch: int = 48
    """Crops in a step, over all devices together."""
    crop: int = 48
    """The side of a training crop, in pixels."""
    learning_rate: float | None = None
    """The peak learning rate of the first phase. Null means 0.004, or 0.0005 for features."""
    weight_decay: float = 0.05
    """AdamW's weight decay, applied to matrices only."""
    synthesis: bool = True
    """Train on synthetic anomalies. This needs frames, and no backbone."""
    crowded: float = 0.5
    """The share of crops that get the moving objects of another moment pasted in front."""
    backwards: float = 0.5
    """The share of crops that are played backwards. They count as normal at two-way places."""
    occluded: float = 0.1
    """The share of crops that get a motionless box in front, which the motion cue must ignore."""
    disturbed: float = 0.05
    """The share of crops that get each of: strong noise, rain, and what is left of a shake."""
    low_rate: float = 0.12
    """The share of crops that are made to look like footage of half the frame rate."""
    one_way: int | None = 10
    """A place is one-way after this many 10 s periods of one direction alone. Null means never."""
    max_footage_mb: int | None = 600
    """Normal footage that would decode to more than this is sampled down to it. Null keeps all."""
    mix: Mix = Mix()

    def _check(self) -> None:
        self._require(_POSITIVE, "batch", "learning_rate", "one_way", "max_footage_mb")
        self._require(_Rule("16, 20, 24, ...", lambda n: n % CELL == 0 and n >= 16), "crop")
        self._require(_NOT_NEGATIVE, "weight_decay")
        self._require(_SHARE, "crowded", "backwards", "occluded", "disturbed", "low_rate")


@dataclass(frozen=True)
class Weak(_Section):
    """Weakly supervised training, from one label for each video."""

    prefix = "weak."

    rounds: int = 2
    """In each round the encoder trains as a classifier, then the graph head cleans its labels."""
    classifier_steps: int | None = None
    """Steps of a classifier phase that is not the run's first. Null is 300, or 100 for features."""
    cleaner_steps: int = 200
    """Steps of each cleaner phase."""
    learning_rate: float | None = None
    """The peak learning rate after the first phase. Null means 0.001, or 0.0003 for features."""
    bag: tuple[int, int] | None = None
    """Videos in a step, and segments from each. Null means [2, 6], or [32, 32] for features."""
    top_share: float = 0.17
    """The share of a video's segments, highest-scoring first, that get the video's label."""
    trust: float = 0.5
    """From the second round on, the weight of the cleaned labels against the video labels."""
    novel_below: float = 0.8
    """Fine-tune at the full rate if the one-class encoder scores the anomalies below this."""
    novel_videos: int = 3
    """In that case a step also takes this many times as many videos."""
    keep: float = 0.5
    """The weight of the one-class encoder when it is averaged with the fine-tuned one."""
    confident: float = 0.3
    """The share of an anomalous video's segments in the confident set H of eq. 8."""
    indirect: float = 1.0
    """The weight of the indirect loss L_I in eq. 7."""
    momentum: float = 0.5
    """The weight of the past in the running mean of eq. 9."""
    pattern_penalty: float = 0.3
    """The L2 penalty of the pattern classifier, which names the class of an anomaly."""
    pattern_trend: float = 0.25
    """The pattern classifier's weight on how an event's features change over time."""
    pattern_deviation: float = 1.0
    """Its weight on how much they vary."""
    pattern_focus: float = 0.6
    """It weighs an event's segments by exp(this x their logit)."""

    def _check(self) -> None:
        self._require(_POSITIVE, "rounds", "classifier_steps", "cleaner_steps")
        self._require(_POSITIVE, "learning_rate", "pattern_penalty", "novel_videos")
        self._require(_Rule("at least [2, 1]", lambda bag: bag[0] >= 2 and bag[1] >= 1), "bag")
        self._require(_POSITIVE_SHARE, "top_share", "confident")
        self._require(_SHARE, "trust", "keep", "momentum")
        self._require(_NOT_NEGATIVE, "novel_below", "indirect", "pattern_trend")
        self._require(_NOT_NEGATIVE, "pattern_deviation", "pattern_focus")


@dataclass(frozen=True)
class Alarm(_Section):
    """How scores become events."""

    prefix = "alarm."

    holdout: float = 0.1
    """The share of the normal footage that is held out of training, to set the threshold."""
    stretches: int | None = 12
    """The held-out footage is in at most this many stretches. With null, each is about 10 s."""
    false_events_per_hour: float | None = 1.0
    """The rate to aim for, given an hour of normal footage or more. Null always uses quantile."""
    quantile: float = 0.96
    """With less footage, the threshold is based on this quantile of the held-out scores."""
    min_segments: int = 2
    """An event lasts at least this many segments (K of eq. 12)."""

    def _check(self) -> None:
        self._require(_Rule("above 0 and at most 0.5", lambda share: 0 < share <= 0.5), "holdout")
        self._require(_POSITIVE_SHARE, "quantile")
        self._require(_POSITIVE, "min_segments", "stretches", "false_events_per_hour")


@dataclass(frozen=True)
class Machine(_Section):
    """Settings that change a result by rounding at most. They may differ when a run resumes."""

    prefix = "machine."

    cache: str | None = None
    """The folder for decoded training videos. Null means the user's cache folder."""
    memory_mb: int = 4096
    """Memory for training footage. Footage is streamed from disk if it needs over half of it, or
    over a quarter of an accelerator's."""
    steps_per_dispatch: int | None = None
    """Steps in one call to the device. Null means 1 on a CPU and 10 on an accelerator."""
    cluster: bool = False
    """Join the other hosts of a Slurm job or TPU slice, as JAX detects them."""
    coordinator: str | None = None
    """To join the hosts by hand: the host:port of process 0. Also set processes and process."""
    processes: int = 1
    """The number of processes."""
    process: int = 0
    """The number of this process, from 0."""
    log_every: int = 50
    """Steps between log lines. The host waits for the device only then."""
    validate_every: int = 1000
    """Steps between measurements on DATA/val/. It is also measured at the end of each phase."""
    save_every_s: float = 60.0
    """Seconds between checkpoints."""

    def _check(self) -> None:
        self._require(_POSITIVE, "memory_mb", "steps_per_dispatch", "processes", "log_every")
        self._require(_POSITIVE, "validate_every")
        self._require(_NOT_NEGATIVE, "save_every_s", "process")
        self._require(_Rule("below machine.processes", lambda n: n < self.processes), "process")
        if bool(self.coordinator) != (self.processes > 1):
            raise UserError("Set machine.coordinator and machine.processes (above 1) together.")
        refuse_url("machine.cache", self.cache or "")


@dataclass(frozen=True)
class Variant(_Section):
    """An extra row of the table. Its `config`, then its `settings`, override the table's own."""

    prefix = "table.variants: "

    name: str
    config: str | None = None
    settings: dict[str, Any] = dataclasses.field(default_factory=dict, hash=False)
    protocol: str | None = None
    seeds: int = 1

    def _check(self) -> None:
        self._require(_POSITIVE, "seeds")


@dataclass(frozen=True)
class Table(_Section):
    """What `htsnet table` runs."""

    prefix = "table."

    seeds: int = 3
    """The number of seeds, counting up from `seed`."""
    protocol: str | None = None
    """one-class, weak-cv or weak-6+4. Null trains on the data as it is laid out."""
    variants: tuple[Variant, ...] = ()
    """Extra rows: a list of {name, config, settings, protocol, seeds}. Only name is required."""

    def _check(self) -> None:
        self._require(_POSITIVE, "seeds")


@dataclass(frozen=True)
class Config(_Section):
    """General settings.

    The other fields are sections of further settings.
    """

    seed: int = 0
    """Seeds the initial weights and every random draw."""
    steps: int | None = None
    """First-phase steps. Null means 1,000 to 4,000 by footage length, or 200 for features."""
    fps: float | None = None
    """The frame rate. Frame folders and raw streams need it. It replaces a video file's clock."""
    fps_for_files: bool = True
    """With false, video files keep their own clocks although fps is set."""
    part: str | None = None
    """The scene to use when --data is the whole UCSD archive: UCSDped1 or UCSDped2."""
    frames_per_row: int | None = None
    """Frames that a row of features covers. Null spreads the rows over the labelled length."""
    footage: Footage = Footage()
    flow: Flow = Flow()
    encoder: Encoder = Encoder()
    appearance: Appearance = Appearance()
    novelty: Novelty = Novelty()
    graph: Graph = Graph()
    training: Training = Training()
    weak: Weak = Weak()
    alarm: Alarm = Alarm()
    machine: Machine = Machine()
    table: Table = Table()

    def _check(self) -> None:
        self._require(_NOT_NEGATIVE, "seed")
        self._require(_POSITIVE, "steps", "fps", "frames_per_row")


def flatten(section: Any, prefix: str = "") -> dict[str, Any]:
    """A config's settings by dotted name."""
    flat: dict[str, Any] = {}
    for field in dataclasses.fields(section):
        value, name = getattr(section, field.name), prefix + field.name
        flat |= flatten(value, name + ".") if dataclasses.is_dataclass(value) else {name: value}
    return flat


def with_settings(section: Any, settings: dict[str, Any], prefix: str = "") -> Any:
    """A copy of a config with some settings replaced, by dotted name."""
    changes = {}
    for field in dataclasses.fields(section):
        old, name = getattr(section, field.name), prefix + field.name
        if dataclasses.is_dataclass(old):
            changes[field.name] = with_settings(old, settings, name + ".")
        else:
            changes[field.name] = settings.get(name, old)
    return dataclasses.replace(section, **changes)


def recipe(config: Config) -> dict[str, Any]:
    """The settings that decide a run's result."""
    flat = flatten(config)
    switches = {name: flat[name] for name in ("appearance.enabled", "novelty.enabled")}
    unused = [name.removesuffix("enabled") for name, enabled in switches.items() if not enabled]
    return {
        k: v for k, v in flat.items() if not k.startswith(("machine.", "table.", *unused))
    } | switches
