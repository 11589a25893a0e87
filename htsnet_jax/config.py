"""Every setting, and the only home of defaults. Lengths are in working pixels, times in seconds."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

from htsnet_jax.errors import UserError

Box = tuple[float, float, float, float]
"""Left, top, right and bottom, as fractions of the frame."""

PRECISIONS = ("float32", "bfloat16")

CELL = 4
"""The side of a heat-map cell. It follows from the encoder's first layer."""


@dataclass(frozen=True)
class Footage:
    """How video becomes segments."""

    max_rows: int = 160
    """The working resolution: taller frames are scaled down to this many rows."""
    crop: Box = (0.0, 0.0, 1.0, 1.0)
    """The part of the frame to use: [left, top, right, bottom] in fractions of the frame."""
    ignore: tuple[Box, ...] = ()
    """Areas to blank out, such as a clock: a list of boxes like crop."""
    frames: int = 5
    """Frames in a segment; odd."""
    gap_s: float = 0.2
    """Time between the frames of a segment."""
    stride: int = 2
    """A segment starts every this many gaps."""


@dataclass(frozen=True)
class Encoder:
    """The scene CNN, or the projection that takes its place for features."""

    backbone: str | None = None
    """A frozen ResNet-18 in place of the scene CNN: a Hugging Face name, or a folder."""
    precision: str = "float32"
    """Of the encoder's arithmetic: float32 or bfloat16. Weights, graphs and losses stay float32."""
    width: int = 32
    """Channels of the convolutions, and the length of a segment's feature vector."""
    blocks: int = 3
    """Residual 3x3 convolutions."""
    places: tuple[int, int, int] = (8, 12, 16)
    """Rows, columns and channels of the learned table of places."""
    top_cells: int = 24
    """A segment's logit and features are the means over this many highest cells."""
    projection: int = 256
    """The width of the projection's first layer."""
    dropout: float = 0.5
    """Dropout in the projection."""


@dataclass(frozen=True)
class Graph:
    """The graph head."""

    window: int = 64
    """Segments in one graph. Longer videos are scored in overlapping windows."""
    reach: int | None = 7
    """Edges join segments at most this far apart; null makes both graphs complete."""
    embedding: tuple[int, ...] = (16,)
    """Widths of the layers between the encoder's features and the graphs."""
    hidden: int = 16
    """Width between the two graph layers of a branch."""
    dropout: float = 0.0
    """Dropout in the embedding."""
    anchored: bool = True
    """Spread the encoder's logits and learn a correction; false is eq. 1-6 as printed."""


@dataclass(frozen=True)
class Mix:
    """How often each kind of training crop is drawn. docs/method.md describes the kinds."""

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


@dataclass(frozen=True)
class Training:
    """The recipe."""

    batch: int = 48
    """Crops in a step, over all devices together."""
    crop: int = 48
    """The side of a training crop."""
    learning_rate: float | None = None
    """The peak in the first phase; null is 0.004, or 0.0005 for features."""
    weight_decay: float = 0.05
    """AdamW's decay, on matrices only."""
    synthesis: bool = True
    """Learn from made anomalies. Only the scene CNN can."""
    crowded: float = 0.5
    """The share of crops into which the movers of another moment are pasted, in front."""
    backwards: float = 0.5
    """The share of crops that are played backwards, which makes either direction normal."""
    mix: Mix = Mix()


@dataclass(frozen=True)
class Weak:
    """Learning from video-level labels."""

    rounds: int = 2
    """In each, the classifier learns and then the graph head cleans its labels."""
    classifier_steps: int | None = None
    """Steps of a classifier phase other than the run's first; null is 300, or 100 for features."""
    cleaner_steps: int = 200
    """Steps of a cleaner phase."""
    learning_rate: float | None = None
    """The peak in the later phases; null is 0.001, or 0.0003 for features."""
    bag: tuple[int, int] | None = None
    """Videos in a step and segments from each; null is [2, 6] of frames or [32, 32] of features."""
    top_share: float = 0.17
    """This highest share of a video's segments is labelled as the video is."""
    trust: float = 0.5
    """From the second round, the weight of the cleaned labels against the videos' own."""
    novel_below: float = 0.8
    """If the one-class encoder finds the anomalous videos less surely, the labels teach harder."""
    keep: float = 0.5
    """The share of the one-class encoder's weights that is averaged back in at the end."""
    confident: float = 0.3
    """The share of an anomalous video's segments in the confident set H of eq. 8."""
    indirect: float = 1.0
    """The weight of L_I in eq. 7."""
    momentum: float = 0.5
    """The weight of the past in the running mean of eq. 9."""
    pattern_penalty: float = 0.03
    """The L2 penalty of the pattern classifier."""


@dataclass(frozen=True)
class Alarm:
    """From scores to events."""

    holdout: float = 0.1
    """The share of the normal footage that is kept from training to set the threshold."""
    quantile: float = 0.96
    """The threshold starts from this quantile of the held-out segments' scores."""
    min_segments: int = 2
    """K of eq. 12: an event lasts at least this many segments."""


@dataclass(frozen=True)
class Machine:
    """Settings that change a result by rounding at most, and may differ when a run resumes."""

    cache: str | None = None
    """Where decoded training videos are kept; by default in the user's cache folder."""
    memory_mb: int = 4096
    """Memory for training footage. What needs more than half of this is streamed from the cache."""
    steps_per_dispatch: int | None = None
    """Steps in one call to the device; null is 1 on a CPU and 10 on an accelerator."""
    cluster: bool = False
    """Join the other hosts of a Slurm job or TPU slice, as JAX detects them."""
    coordinator: str | None = None
    """Or join them by hand: the host:port of process 0, with processes and process."""
    processes: int = 1
    """How many processes there are."""
    process: int = 0
    """Which of them this is, from 0."""
    log_every: int = 50
    """Steps between log lines. The host waits for the device only then."""
    save_every_s: float = 60.0
    """Time between checkpoints."""


@dataclass(frozen=True)
class Variant:
    """A further row of the table. Its `config` and then its `settings` change the table's own."""

    name: str
    config: str | None = None
    settings: dict[str, Any] = dataclasses.field(default_factory=dict, hash=False)
    protocol: str | None = None
    seeds: int = 1


@dataclass(frozen=True)
class Table:
    """What `htsnet table` runs."""

    seeds: int = 3
    """How many seeds, counting up from `seed`."""
    protocol: str | None = None
    """one-class, weak-cv or weak-6+4; null is as the data is laid out."""
    variants: tuple[Variant, ...] = ()
    """Further rows: a list of {name, config, settings, protocol, seeds}. Only name is needed."""


@dataclass(frozen=True)
class Config:
    """All settings of a run."""

    seed: int = 0
    """Seeds the weights and every sample."""
    steps: int | None = None
    """Steps of the first phase; null is 1,000 to 4,000 as the footage grows; 400 for features."""
    fps: float | None = None
    """The frame rate of frame folders. Video files have their own."""
    part: str | None = None
    """The scene to use where --data is the whole UCSD archive: UCSDped1 or UCSDped2."""
    frames_per_row: int | None = None
    """The frames that a row of features covers; null spreads the rows over the labels' count."""
    footage: Footage = Footage()
    encoder: Encoder = Encoder()
    graph: Graph = Graph()
    training: Training = Training()
    weak: Weak = Weak()
    alarm: Alarm = Alarm()
    machine: Machine = Machine()
    table: Table = Table()

    def __post_init__(self) -> None:
        values = flatten(self)
        for name, holds, wanted in _rules(self, values):
            if not holds:
                raise UserError(f"The setting {name} is {values[name]}; it must be {wanted}.")


SETTLED = (
    "steps",
    "training.learning_rate",
    "weak.classifier_steps",
    "weak.learning_rate",
    "weak.bag",
)
"""The settings whose null means "to suit the data". A run stores them settled."""


def settle(config: Config, normal_seconds: float, features: bool) -> Config:
    """Long training learns little footage, or any features, by heart; then all else looks odd."""
    training, weak = config.training, config.weak
    steps = 400 if features else min(4000, 1000 + 50 * round(normal_seconds / 10))
    rate = training.learning_rate or (5e-4 if features else 4e-3)
    return dataclasses.replace(
        config,
        steps=config.steps or steps,
        training=dataclasses.replace(training, learning_rate=rate),
        weak=dataclasses.replace(
            weak,
            classifier_steps=weak.classifier_steps or (100 if features else 300),
            learning_rate=weak.learning_rate or (3e-4 if features else 1e-3),
            bag=weak.bag or ((32, 32) if features else (2, 6)),
        ),
    )


def flatten(section: Any, prefix: str = "") -> dict[str, Any]:
    """Settings by dotted name."""
    flat: dict[str, Any] = {}
    for field in dataclasses.fields(section):
        value, name = getattr(section, field.name), prefix + field.name
        flat |= flatten(value, name + ".") if dataclasses.is_dataclass(value) else {name: value}
    return flat


def recipe(config: Config) -> dict[str, Any]:
    """The settings that decide a run's result."""
    return {k: v for k, v in flatten(config).items() if not k.startswith(("machine.", "table."))}


_MAY_BE_ZERO = (
    "seed",
    "training.mix.",
    "training.weight_decay",
    "training.crowded",
    "training.backwards",
    "graph.dropout",
    "machine.save",
    "machine.process",
    "encoder.dropout",
    "weak.trust",
    "weak.indirect",
    "weak.novel_below",
    "weak.keep",
    "weak.momentum",
)
_SHARES = (
    "training.crowded",
    "training.backwards",
    "alarm.quantile",
    "weak.top_share",
    "weak.trust",
    "weak.confident",
    "weak.keep",
    "weak.momentum",
)


def _rules(config: Config, values: dict[str, Any]) -> list[tuple[str, bool, str]]:
    rules = []
    for name, value in values.items():
        if isinstance(value, int | float) and not isinstance(value, bool):
            if name.startswith(_MAY_BE_ZERO):
                rules.append((name, 0 <= value < 2**31, "0 or more, and below 2**31"))
            else:
                rules.append((name, 0 < value < math.inf, "above 0"))

    def is_box(box: Box) -> bool:
        return 0 <= box[0] < box[2] <= 1 and 0 <= box[1] < box[3] <= 1

    footage, graph, training, machine = (
        config.footage,
        config.graph,
        config.training,
        config.machine,
    )
    videos, segments = config.weak.bag or (2, 1)
    box = "[left, top, right, bottom] in fractions from 0 to 1"
    return [
        *rules,
        ("footage.crop", is_box(footage.crop), box),
        ("footage.ignore", all(map(is_box, footage.ignore)), f"a list of {box}"),
        ("footage.frames", footage.frames >= 3 and footage.frames % 2 == 1, "odd and at least 3"),
        ("encoder.precision", config.encoder.precision in PRECISIONS, " or ".join(PRECISIONS)),
        ("machine.process", machine.process < machine.processes, "below machine.processes"),
        (
            "machine.coordinator",
            bool(machine.coordinator) == (machine.processes > 1),
            "set if, and only if, machine.processes is above 1",
        ),
        ("encoder.places", min(config.encoder.places) > 0, "three numbers above 0"),
        ("graph.window", graph.window > 6 * (graph.reach or 1), "over six times graph.reach"),
        ("graph.embedding", min(graph.embedding, default=0) > 0, "a list of widths above 0"),
        *((name, values[name] < 1, "below 1") for name in ("graph.dropout", "encoder.dropout")),
        *((name, values[name] <= 1, "at most 1") for name in _SHARES),
        (
            "weak.bag",
            videos >= 2 and segments >= 1,
            "at least [2, 1]",
        ),
        ("training.crop", training.crop % CELL == 0 and training.crop >= 16, "16, 20, 24, ..."),
        ("alarm.holdout", config.alarm.holdout <= 0.5, "at most 0.5"),
    ]
