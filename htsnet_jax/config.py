"""Every setting, with its default and its limits. Lengths are in working pixels."""

import dataclasses
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from htsnet_jax.checks import (
    Limit,
    NotNegative,
    Positive,
    PositiveShare,
    Share,
    Sizes,
    refuse_url,
    require,
    require_type,
)
from htsnet_jax.messages import UserError

Box = tuple[float, float, float, float]
"""Left, top, right and bottom, as fractions of the frame."""

PRECISIONS = ("float32", "bfloat16")

CELL = 4
"""The side of a heat-map cell, in working pixels."""


USER_SETTINGS = {
    "": ("seed", "steps", "fps", "part", "frames_per_row"),
    "footage.": ("max_rows", "crop", "ignore", "gap_s", "stabilise"),
    "encoder.": ("backbone", "precision", "width"),
    "appearance.": ("enabled", "learned", "memory", "accept_after_s", "join_s"),
    "patches.": ("backbone", "rows", "persist_s"),
    "novelty.": ("enabled",),
    "training.": ("batch", "learning_rate", "one_way", "max_footage_mb"),
    "weak.": ("rounds", "classifier_steps", "learning_rate"),
    "alarm.": ("holdout", "false_events_per_hour", "quantile", "min_segments"),
}
"""These, and those of `machine` and `table`, are what a user needs. The rest are the recipe."""
_NOT_DECIDING = "machine.", "table."
_CUE_SWITCHES = "appearance.enabled", "novelty.enabled"


Dropout = Annotated[float, Limit("0 or more, and below 1", lambda x: 0 <= x < 1)]
_BOX = Limit(
    "[left, top, right, bottom] in fractions from 0 to 1",
    lambda box: 0 <= box[0] < box[2] <= 1 and 0 <= box[1] < box[3] <= 1,
)
_BOXES = Limit(f"a list of {_BOX.wanted}", lambda boxes: all(map(_BOX.holds, boxes)))
_SCALES = Limit("a list of 1, 2 or 4", lambda scales: scales and set(scales) <= {1, 2, 4})
_BAG = Limit("at least [2, 1]", lambda bag: bag[0] >= 2 and bag[1] >= 1)


@dataclass(frozen=True)
class _Section:
    """A group of settings. Each must have its annotated type, and lie within its limit."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            require_type(f"The setting {self.prefix}{field.name}", value, field.type)
            if isinstance(value, np.generic):  # YAML and JSON cannot store these.
                object.__setattr__(self, field.name, value.item())

    @property
    def prefix(self) -> str:
        return f"{type(self).__name__.lower()}."

    def _require(self, name: str, holds: bool, wanted: str) -> None:
        require(f"The setting {self.prefix}{name}", getattr(self, name), holds, wanted)


@dataclass(frozen=True)
class Footage(_Section):
    """How video is cut into segments."""

    max_rows: Positive[int] = 160
    """The working height in pixels. Taller frames are scaled down to it."""
    crop: Annotated[Box, _BOX] = (0.0, 0.0, 1.0, 1.0)
    """The part of the frame to use: [left, top, right, bottom] in fractions of the frame."""
    ignore: Annotated[tuple[Box, ...], _BOXES] = ()
    """Areas to blank out, such as a clock: a list of boxes like crop."""
    frames: Annotated[int, Limit("odd and at least 3", lambda n: n >= 3 and n % 2)] = 5
    """Frames in a segment; an odd number."""
    gap_s: Positive[float] = 0.2
    """Seconds between the frames of a segment."""
    stride: Positive[int] = 2
    """A new segment starts every stride x gap_s seconds."""
    interpolate: bool = True
    """Cross-fade between pictures, skipping repeats and darkness. False takes the nearest frame."""
    stabilise: bool = True
    """Brighten dim frames, and take the camera's own shake and flicker out."""

    @property
    def segment_period_s(self) -> float:
        return self.stride * self.gap_s


@dataclass(frozen=True)
class Flow(_Section):
    """The Lucas-Kanade optical flow that the CNN takes as input."""

    scales: Annotated[tuple[int, ...], _SCALES] = (1, 2, 4)
    """Flow is computed on frames scaled down by each of these. Larger ones follow faster motion."""
    damping: Positive[float] = 5.0
    """Flow fades to zero where the squared image gradient is below this, in grey levels a pixel."""


@dataclass(frozen=True)
class Encoder(_Section):
    """The CNN of the motion cue, or the two-layer projection that replaces it for features."""

    backbone: str | None = None
    """Use a frozen ResNet-18 in place of the CNN: a Hugging Face name, or a folder."""
    precision: Annotated[str, Limit(" or ".join(PRECISIONS), PRECISIONS.__contains__)] = "float32"
    """The encoder computes in float32 or bfloat16. Weights, graphs and losses stay float32."""
    width: Positive[int] = 32
    """Channels of the convolutions, and the length of a segment's feature vector."""
    blocks: Positive[int] = 3
    """The number of residual 3x3 convolutions."""
    places: Sizes[tuple[int, int, int]] = (8, 12, 16)
    """Rows, columns and channels of the learned position embedding."""
    top_cells: Positive[int] = 24
    """A segment's logit and features are averaged over this many top cells of 4x4 pixels."""
    pixel_scale: Positive[float] = 3.0
    """Grey levels in a unit of weak training's pixel input. With fewer, it learns faster."""
    projection: Positive[int] = 256
    """The width of the projection's first layer."""
    dropout: Dropout = 0.5
    """The dropout rate in the projection."""

    def __post_init__(self) -> None:
        super().__post_init__()
        refuse_url("encoder.backbone", self.backbone or "")


@dataclass(frozen=True)
class Appearance(_Section):
    """The appearance cue, which compares stills with a memory of normal ones."""

    enabled: bool = True
    """Use this cue. It needs frames, no backbone, and training.synthesis true."""
    learned: bool | None = None
    """Beside the pretrained patches, also train a network that compares stills. Null means only
    with an hour of footage or more. Without patches, it is always trained."""
    max_rows: Annotated[int, Limit("at least 16", lambda rows: rows >= 16)] = 48
    """Frames are halved until they have at most this many rows, to make a still."""
    still_gap_s: Positive[float] = 1.2
    """A still is the median of five frames this many seconds apart, which removes passers-by."""
    memory: Positive[int] = 256
    """The number of normal stills that the model keeps."""
    neighbours: int = 3
    """A still is compared with this many of the most similar stills in the memory."""
    accept_after_s: Annotated[float | None, Limit("from 10 to 3600", lambda s: 10 <= s <= 3600)] = (
        300.0
    )
    """A change that stays this many seconds stops being an anomaly. With null, it never does."""
    width: Positive[int] = 16
    """Channels of the network that compares two stills."""
    persist_s: Positive[float] = 2.8
    """The network's logit is its lowest over this many seconds, so a change must last that long."""
    margin: NotNegative[float] = 45.0
    """With no footage at all, the network's logits up to this would count as normal."""
    lowest_centre: NotNegative[float] = 4.0
    """Logits up to this always count as normal. People who stand about reach it on another day."""
    normal_slope: Positive[float] = 0.4
    """A factor on how far a logit is below normal, so that faint changes still rank by size."""
    join_s: NotNegative[float] = 30.0
    """This cue's events join others at the same place that are at most this many seconds away."""
    steps: Positive[int] = 2000
    """Training steps for the network."""
    batch: Positive[int] = 12
    """Stills in a step, over all devices together."""
    learning_rate: Positive[float] = 0.004
    """The peak learning rate for this cue."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(
            "neighbours", 0 < self.neighbours <= self.memory, "from 1 to appearance.memory"
        )


@dataclass(frozen=True)
class Patches(_Section):
    """The pretrained patches of the appearance cue."""

    backbone: str | None = "facebook/dinov2-small"
    """A DINOv2 model's Hugging Face name, or its folder. With null, nothing is downloaded, and the
    cue learns to compare grey stills."""
    rows: Positive[int] = 16
    """Rows of patches that a frame is cut into. More find smaller things, and take longer."""
    every: Positive[int] = 4
    """DINOv2 looks at one frame in this many segments."""
    taps: Sizes[tuple[int, ...]] = (3, 6, 9)
    """A patch is described by its tokens after these numbers of blocks."""
    width: Positive[int] = 256
    """The tokens are shortened to this length."""
    frames: Positive[int] = 96
    """The memory's patches come from at most this many normal frames."""
    relit: NotNegative[int] = 32
    """It also takes patches from this many copies of them, in other light."""
    memory: Positive[int] = 4096
    """The number of normal patches that the model keeps."""
    max_rows: Annotated[int, Limit("at least 16", lambda rows: rows >= 16)] = 100
    """Frames are halved until they have at most this many rows, to find what has changed."""
    still_gap_s: Positive[float] = 0.8
    """A still is the median of five frames this many seconds apart, which removes passers-by."""
    persist_s: Positive[float] = 3.6
    """A change must last this many seconds, and counts in full once it lasts twice as long."""
    min_change: NotNegative[float] = 0.06
    """DINOv2 runs only if a cell has changed by this much, in the logarithm of its pixels."""

    def __post_init__(self) -> None:
        super().__post_init__()
        refuse_url("patches.backbone", self.backbone or "")


@dataclass(frozen=True)
class Novelty(_Section):
    """The novelty cue for features and backbones: a segment's distance from those most like it."""

    enabled: bool = True
    """Use this cue."""
    memory: Positive[int] = 64
    """The number of prototypes of normal segments that the model keeps."""
    reach: Positive[int] = 14
    """A segment is also compared with those of its own video, up to this many away."""
    neighbours: int = 2
    """The nearest prototypes, and the nearest segments, whose distances are averaged."""
    width: Positive[int] = 128
    """Features are shortened to this length before they are compared."""
    local: Share[float] = 0.6
    """This share of the mean distance within reach is subtracted, so that changes count most."""
    weight: Positive[float] = 6.0
    """A factor on this cue's logit. It is added to the encoder's, which is overconfident."""

    def __post_init__(self) -> None:
        super().__post_init__()
        wanted = "from 1 to novelty.reach, and at most half of novelty.memory"
        self._require(
            "neighbours", 0 < self.neighbours <= min(self.memory // 2, self.reach), wanted
        )


@dataclass(frozen=True)
class Graph(_Section):
    """The graph head. The settings from squash to gain apply only if anchored is true."""

    window: int = 64
    """Segments in a graph of the cleaner phase, and in each complete graph."""
    reach: Positive[int | None] = 7
    """Edges join segments at most this many apart. With null, both graphs are complete."""
    embedding: Sizes[tuple[int, ...]] = (16,)
    """Widths of the dense layers between the encoder's features and the graphs."""
    hidden: Positive[int] = 16
    """The width between the two graph layers of a branch."""
    dropout: Dropout = 0.0
    """The dropout rate in the embedding."""
    anchored: bool = True
    """Start from the cues' logits and learn a correction. False uses the paper's head, which sees
    only the encoder's features, so the run then has no other cue."""
    squash: Positive[float] = 1.75
    """Logits are squashed into (-1, 1). Those beyond this value saturate."""
    feature_squash: Positive[float] = 5.0
    """The same for features and backbones, whose logits spread further."""
    max_correction: NotNegative[float] = 0.25
    """The largest learned correction to a squashed logit."""
    decay: NotNegative[float] = 0.8
    """A temporal edge has the weight exp(-decay x distance in segments)."""
    logit_width: Positive[float] = 2.5
    """A similarity edge fades as two logits differ, by a Gaussian with this deviation."""
    sharpness: Positive[float] = 5.0
    """The initial value of the learned factor on cosine similarities."""
    gain: Positive[float] = 5.0
    """The initial value of the learned factor on each branch's output."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("window", self.window > 6 * (self.reach or 1), "over six times graph.reach")


@dataclass(frozen=True)
class Mix(_Section):
    """How often each augmentation is drawn. docs/method.md describes them."""

    prefix = "training.mix."

    untouched: NotNegative[int] = 9
    anywhere: NotNegative[int] = 1
    pasted: NotNegative[int] = 4
    hurried: NotNegative[int] = 3
    fast: NotNegative[int] = 2
    gliding: NotNegative[int] = 2
    pushed: NotNegative[int] = 2
    enlarged: NotNegative[int] = 1
    misplaced: NotNegative[int] = 1
    wide: NotNegative[int] = 2
    rolling: NotNegative[int] = 1
    lying: NotNegative[int] = 1
    blob: NotNegative[int] = 2
    towing: NotNegative[int] = 1
    riding: NotNegative[int] = 1
    crossing: NotNegative[int] = 1


@dataclass(frozen=True)
class Training(_Section):
    """The optimiser and the training crops."""

    batch: Positive[int] = 48
    """Crops in a step, over all devices together."""
    crop: Annotated[int, Limit("16, 20, 24, ...", lambda n: n % CELL == 0 and n >= 16)] = 48
    """The side of a training crop, in pixels."""
    learning_rate: Positive[float | None] = None
    """The peak learning rate of the first phase. Null means 0.004, or 0.0005 for features."""
    weight_decay: NotNegative[float] = 0.05
    """AdamW's weight decay, applied to matrices only."""
    synthesis: bool = True
    """Train on synthetic anomalies. This needs frames, and no backbone."""
    crowded: Share[float] = 0.5
    """The share of crops that get the moving objects of another moment pasted in front."""
    backwards: Share[float] = 0.5
    """The share of crops that are played backwards. They count as normal at two-way places."""
    occluded: Share[float] = 0.1
    """The share of crops that get a motionless box in front, which the motion cue must ignore."""
    disturbed: Share[float] = 0.05
    """The share of crops that get each of: strong noise, rain, and what is left of a shake."""
    snow: Share[float | None] = None
    """The share of crops in which it snows, and the share with a thread that sways at the lens.
    Null means 0.1 with 3,000 steps or more, and else 0."""
    relit: Share[float] = 0.15
    """The share of crops that a pool of light or a shadow crosses."""
    shaded: Share[float] = 0.2
    """The share of crops with hard shadows that stand still or creep."""
    low_rate: Share[float] = 0.12
    """The share of crops that are made to look like footage of half the frame rate."""
    one_way: Positive[int | None] = 10
    """A place is one-way after this many 10 s periods of one direction alone. Null means never."""
    max_footage_mb: Positive[int | None] = 600
    """Normal footage that would decode to more than this is sampled down to it. Null keeps all."""
    mix: Mix = Mix()


@dataclass(frozen=True)
class Weak(_Section):
    """Weakly supervised training, from one label for each video."""

    rounds: Positive[int] = 2
    """In each round the encoder trains as a classifier, then the graph head cleans its labels."""
    classifier_steps: Positive[int | None] = None
    """Steps of a classifier phase that is not the run's first. Null is 300, or 100 for features."""
    cleaner_steps: Positive[int] = 200
    """Steps of each cleaner phase."""
    learning_rate: Positive[float | None] = None
    """The peak learning rate after the first phase. Null means 0.001, or 0.0003 for features."""
    bag: Annotated[tuple[int, int] | None, _BAG] = None
    """Videos in a step, and segments from each. Null means [2, 6], or [32, 32] for features."""
    top_share: PositiveShare[float] = 0.17
    """The share of a video's segments, highest-scoring first, that get the video's label."""
    trust: Share[float] = 0.5
    """From the second round on, the weight of the cleaned labels against the video labels."""
    novel_below: NotNegative[float] = 0.8
    """Fine-tune at the full rate if the one-class encoder scores the anomalies below this."""
    novel_videos: Positive[int] = 3
    """In that case a step also takes this many times as many videos."""
    keep: Share[float] = 0.5
    """The weight of the one-class encoder when it is averaged with the fine-tuned one."""
    confident: PositiveShare[float] = 0.3
    """The share of an anomalous video's segments in the confident set H of eq. 8."""
    indirect: NotNegative[float] = 1.0
    """The weight of the indirect loss L_I in eq. 7."""
    momentum: Share[float] = 0.5
    """The weight of the past in the running mean of eq. 9."""
    pattern_penalty: Positive[float] = 0.3
    """The L2 penalty of the pattern classifier, which names the class of an anomaly."""
    pattern_trend: NotNegative[float] = 0.25
    """The pattern classifier's weight on how an event's features change over time."""
    pattern_deviation: NotNegative[float] = 1.0
    """Its weight on how much they vary."""
    pattern_focus: NotNegative[float] = 0.6
    """It weighs an event's segments by exp(this x their logit)."""


@dataclass(frozen=True)
class Alarm(_Section):
    """How scores become events."""

    holdout: Annotated[float, Limit("above 0 and at most 0.5", lambda x: 0 < x <= 0.5)] = 0.1
    """The share of the normal footage that is held out of training, to set the threshold."""
    stretches: Positive[int | None] = 12
    """The held-out footage is in at most this many stretches. With null, each is about 10 s."""
    false_events_per_hour: Positive[float | None] = 1.0
    """The rate to aim for, given an hour of normal footage or more. Null always uses quantile."""
    quantile: PositiveShare[float] = 0.96
    """With less footage, a cue's normal level is this quantile of its logits. It is lower, down to
    0.75, where that would leave out less than 20 s."""
    trust_s: Positive[float] = 25.0
    """With this much footage, a cue's centre is half-way from its general value to that level."""
    min_segments: Positive[int] = 2
    """An event lasts at least this many segments."""
    while_frozen: bool = False
    """Find events in a frozen picture too. The people in it look like things that stay."""


@dataclass(frozen=True)
class Machine(_Section):
    """Settings that change a result by rounding at most. They may differ when a run resumes."""

    cache: str | None = None
    """The folder for decoded training videos. Null means the user's cache folder."""
    memory_mb: Positive[int] = 4096
    """Memory for training footage. Footage is streamed from disk if it needs over half of it, or
    over a quarter of an accelerator's."""
    steps_per_dispatch: Positive[int | None] = None
    """Steps in one call to the device. Null means 1 on a CPU and 10 on an accelerator."""
    cluster: bool = False
    """Join the other hosts of a Slurm job or TPU slice, as JAX detects them."""
    coordinator: str | None = None
    """To join the hosts by hand: the host:port of process 0. Also set processes and process."""
    processes: Positive[int] = 1
    """The number of processes."""
    process: NotNegative[int] = 0
    """The number of this process, from 0."""
    log_every: Positive[int] = 50
    """Steps between log lines. The host waits for the device only then."""
    validate_every: Positive[int] = 1000
    """Steps between measurements on DATA/val/. It is also measured at the end of each phase."""
    save_every_s: NotNegative[float] = 60.0
    """Seconds between checkpoints."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("process", self.process < self.processes, "below machine.processes")
        if bool(self.coordinator) != (self.processes > 1):
            raise UserError("Set machine.coordinator and machine.processes (above 1) together.")
        refuse_url("machine.cache", self.cache or "")

    @property
    def several_hosts(self) -> bool:
        return bool(self.cluster or self.coordinator)


@dataclass(frozen=True)
class Variant(_Section):
    """An extra row of the table. Its `config`, then its `settings`, override the table's own."""

    prefix = "table.variants: "

    name: str
    config: str | None = None
    settings: dict[str, Any] = dataclasses.field(default_factory=dict, hash=False)
    protocol: str | None = None
    seeds: Positive[int] = 1


@dataclass(frozen=True)
class Table(_Section):
    """What `htsnet table` runs."""

    seeds: Positive[int] = 3
    """The number of seeds, counting up from `seed`."""
    protocol: str | None = None
    """one-class, weak-cv or weak-6+4. Null trains on the data as it is laid out."""
    variants: tuple[Variant, ...] = ()
    """Extra rows: a list of {name, config, settings, protocol, seeds}. Only name is required."""


@dataclass(frozen=True)
class Config(_Section):
    """General settings."""

    prefix = ""

    seed: NotNegative[int] = 0
    """Seeds the initial weights and every random draw."""
    steps: Positive[int | None] = None
    """First-phase steps. Null means 1,000 to 4,000 by footage length, or 200 for features."""
    fps: Positive[float | None] = None
    """The frame rate. Frame folders and raw streams need it. It replaces a video file's clock."""
    part: str | None = None
    """The scene to use when --data is the whole UCSD archive: UCSDped1 or UCSDped2."""
    frames_per_row: Positive[int | None] = None
    """Frames that a row of features covers. Null spreads the rows over the labelled length."""
    footage: Footage = Footage()
    flow: Flow = Flow()
    encoder: Encoder = Encoder()
    appearance: Appearance = Appearance()
    patches: Patches = Patches()
    novelty: Novelty = Novelty()
    graph: Graph = Graph()
    training: Training = Training()
    weak: Weak = Weak()
    alarm: Alarm = Alarm()
    machine: Machine = Machine()
    table: Table = Table()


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


def is_for_users(name: str) -> bool:
    own = name.rpartition(".")[2]
    return name.startswith(_NOT_DECIDING) or own in USER_SETTINGS.get(name.removesuffix(own), ())


def deciding_settings(config: Config) -> dict[str, Any]:
    """The settings that decide a run's result. Those of a cue that is turned off do not."""
    flat = flatten(config)
    switches = {name: flat[name] for name in (*_CUE_SWITCHES, "patches.backbone")}
    unused = [name.partition(".")[0] + "." for name, used in switches.items() if not used]
    if not config.appearance.enabled:
        unused.append("patches.")
        del switches["patches.backbone"]
    return {k: v for k, v in flat.items() if not k.startswith((*_NOT_DECIDING, *unused))} | switches


def with_connected_cues(config: Config) -> Config:
    """Turns off the cues whose logits would not reach the score, because the head ignores them."""
    if config.graph.anchored:
        return config
    return with_settings(config, dict.fromkeys(_CUE_SWITCHES, False))
