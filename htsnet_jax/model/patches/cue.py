"""The default appearance cue, which finds what stays where nothing like it was before.

It is the similarity graph with a memory, at two levels. Each cell of a still has an edge from the
most similar normal cell at its place, which says whether something has changed there. Where that
lasts, DINOv2 describes each patch, and the patch has an edge from the most similar normal patch
anywhere. That says how new the thing is. A cell's score is the product of the two.
"""

from dataclasses import dataclass
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Real

from htsnet_jax import config
from htsnet_jax.config import Config
from htsnet_jax.model import graphs
from htsnet_jax.model.appearance.stills import STILL_FRAMES, StillMaker, median, nearest_valid
from htsnet_jax.model.cue import Columns, Cue, Stage, Variables, centre_for
from htsnet_jax.model.operations import average_pool, materialise, total
from htsnet_jax.model.patches import changes
from htsnet_jax.model.patches.changes import Thumbnail
from htsnet_jax.model.patches.colour import to_rgb
from htsnet_jax.model.patches.dinov2 import PATCH, DinoV2
from htsnet_jax.video.input_spec import InputSpec

PRETRAINED = "pretrained"
"""The entry of the memory that holds DINOv2's weights, in float16, and the random projection."""
INDEX = "index"
"""The entry that holds its stills in a form that is quick to search."""

_MAX_ENLARGEMENT = 2
_HALF_OPEN = 0.08
"""A cell that has changed by this much gets half of its patch's novelty as its score."""
_TOP_CELLS = 2
_FLOOR, _HEADROOM = 0.22, 1.15
"""The centre is at least the first, and aims for the second times the level of normal footage."""
_ORDINARY = 0.19
"""Evidence is measured in units of the distance from this score up to the centre."""
_STEEPNESS, _GAIN = 2.0, 3.0


@dataclass(frozen=True)
class PatchCue(Cue):
    """It learns no weights. Its phase of training fills the memory."""

    name = "patches"
    label = "appearance"
    steps = 0
    calibration_segments = 6000
    settings: config.Patches
    appearance: config.Appearance
    stills: StillMaker
    size: tuple[int, int]
    """That of the working frames."""
    persist: int
    """A change must show in this many consecutive stills."""

    @classmethod
    def build(cls, config: Config, spec: InputSpec) -> Cue | None:
        if not spec.kind.uses_patches(config):
            return None
        settings = config.patches
        stills = StillMaker.build(config, spec.size, settings.max_rows, settings.still_gap_s)
        persist = max(1, round(settings.persist_s / config.footage.segment_period_s))
        return cls(settings, config.appearance, stills, spec.size, persist)

    @property
    def join_s(self) -> float:
        return float(self.appearance.join_s)

    @property
    def cells(self) -> tuple[int, int]:
        rows, columns = self.stills.shape(self.size)
        return rows // changes.SIDE, columns // changes.SIDE

    @property
    def grid(self) -> tuple[int, int]:
        """The rows and columns of DINOv2's patches."""
        rows = min(self.settings.rows, round(_MAX_ENLARGEMENT * self.size[0] / PATCH))
        return rows, max(1, round(rows * self.size[1] / self.size[0]))

    def init(self, key: Array, spec: InputSpec) -> Variables:
        """A memory of one blank still and one token."""
        rows, columns = (changes.SIDE * count for count in self.cells)
        blank = Thumbnail(
            jnp.zeros((1, rows, columns), jnp.uint8),
            jnp.zeros((1, rows // 2, columns // 2, 2), jnp.uint8),
        )
        memory = blank._asdict() | {
            INDEX: changes.index_of(blank),
            "times": jnp.zeros(1),
            "tokens": jnp.zeros((1, self.settings.width)),
            "token_times": jnp.zeros(1),
            "hidden_period": jnp.zeros(2),
            "centre": jnp.full((), _FLOOR, jnp.float32),
        }
        return {"memory": {self.name: memory}}

    def forgetting(self, variables: Variables, start_s: float, stop_s: float) -> Variables:
        return self.with_memory(variables, hidden_period=np.array([start_s, stop_s], np.float32))

    def encode(
        self, variables: Variables, segments: Real[Array, "n frames h w"], flow: Array | None
    ) -> Columns:
        return {"picture": segments[:, segments.shape[1] // 2]}

    @property
    def stages(self) -> list[Stage]:
        span, every, lasting = self.stills.span, self.settings.every, 2 * self.persist - 1
        compare = Stage(
            self.compare,
            ("small", "tint"),
            before=self.stills.look_back,
            after=span,
            selection=self.stills.select,
            crosses_files=True,
        )
        recognise = Stage(
            self.recognise,
            ("picture", "colour", "difference"),
            before=self.persist // 2,
            after=self.persist // 2,
            selection=self._groups,
            multiple=every,
        )
        return [
            Stage(self.shrink, ("picture", "colour"), before=0, after=0),
            compare,
            recognise,
            Stage(self.lasting, ("difference", "novelty"), lasting, lasting, crosses_files=True),
        ]

    def shrink(self, variables: Variables, own: Columns, _live: Any) -> Columns:
        grey, colour = self.thumbnails(own["picture"][:, 0], own["colour"][:, 0])
        return {"small": grey, "tint": colour}

    def thumbnails(
        self, pictures: Real[Array, "n height width"], colour: Real[Array, "n h w 2"]
    ) -> Thumbnail:
        def shrunk(planes: Array, side: int) -> Array:
            rows, columns = (side * count for count in self.cells)
            small = average_pool(planes, self.stills.factor)[..., :rows, :columns]
            return jnp.rint(small).astype(jnp.uint8)

        colour = shrunk(jnp.moveaxis(colour, -1, 1), changes.SIDE // 2)
        return Thumbnail(shrunk(pictures, changes.SIDE), jnp.moveaxis(colour, 1, -1))

    def compare(
        self, variables: Variables, selected: Columns, has_past: Bool[Array, " m"] | None
    ) -> Columns:
        """How much each cell of each still differs from the memory, and from its own past."""
        memory, frames = self.memory(variables), (selected["small"], selected["tint"])
        stills = Thumbnail(*(median(x[:, :STILL_FRAMES]) for x in frames))
        past = None
        if has_past is not None:
            past = Thumbnail(*(median(x[:, STILL_FRAMES:]) for x in frames)), has_past
        normal, hidden = Thumbnail(memory["grey"], memory["colour"]), _hidden(memory, "times")
        return {"difference": changes.change(stills, normal, memory[INDEX], hidden, past)}

    def recognise(self, variables: Variables, frames: Columns, groups: Int[Any, " m"]) -> Columns:
        """How new each patch is. Each group of segments shares one frame, if it needs one."""
        memory = self.memory(variables)

        def novelty(picture: Array, colour: Array) -> Float[Array, "rows columns"]:
            tokens = self.tokens(memory[PRETRAINED], to_rgb(picture, colour))
            squares = graphs.squared_distances(tokens, memory["tokens"])
            nearest = (squares + graphs.FAR * _hidden(memory, "token_times")).argmin(axis=1)
            # Half the squared distance of two unit vectors is their cosine distance.
            distance = graphs.edge_lengths(tokens, memory["tokens"][nearest]) ** 2 / 2
            return jax.image.resize(distance.reshape(self.grid), self.cells, "linear")

        def if_changed(group: Columns) -> Array:
            earlier, now, later = group["difference"]
            lasts = jnp.minimum(now, jnp.maximum(earlier, later)).max() > self.settings.min_change
            frame = group["picture"][1], group["colour"][1]
            return jax.lax.cond(lasts, novelty, lambda *_: jnp.zeros(self.cells), *frame)

        return {"novelty": jax.lax.map(if_changed, frames)[groups]}

    def tokens(self, pretrained: Any, rgb: Float[Array, "h w 3"]) -> Float[Array, "patches width"]:
        """Each patch's tokens at unit length, joined and shortened by a random projection."""
        network = DinoV2(self.settings.taps, pretrained["weights"]["first"].shape[1])
        rgb = jax.image.resize(rgb, (*(PATCH * count for count in self.grid), 3), "linear")
        tokens: Any = network.apply({"params": pretrained["weights"]}, rgb)
        tokens *= jax.lax.rsqrt((tokens**2).sum(axis=-1, keepdims=True) * tokens.shape[2])
        return tokens.reshape(-1, len(pretrained["projection"])) @ pretrained["projection"]

    def lasting(self, variables: Variables, around: Columns, live: Bool[Array, "m k"]) -> Columns:
        """Each cell keeps the score that lasts, and a segment gets that of its highest cells."""
        squares = around["difference"] ** 2
        cells = what_lasts(around["novelty"] * squares / (squares + _HALF_OPEN**2), live)
        flat = cells.reshape(len(cells), -1)
        heat = self.stills.on_frame_cells(self.evidence(variables, cells), changes.SIDE, self.size)
        return {self.name: jax.lax.top_k(flat, _TOP_CELLS)[0].mean(axis=1), self.heat: heat}

    def evidence(self, variables: Variables, logit: Float[Array, "*n"]) -> Float[Array, "*n"]:
        """It is steep at the centre and flattens on both sides, so that every score still ranks."""
        centre = self.memory(variables)["centre"]
        return _GAIN * jnp.arcsinh(_STEEPNESS * (logit - centre) / (centre - _ORDINARY))

    def calibrated(self, variables: Variables, normal: float, trust: float) -> Variables:
        centre = centre_for(_HEADROOM * normal, trust, _FLOOR)
        return self.with_memory(variables, centre=centre)

    def _groups(self, valid: Any, at: Any) -> tuple[Any, Any]:
        """For each group, a valid segment near its middle between two others; and each's group."""
        every, reach, last = self.settings.every, self.persist // 2, len(valid) - 1
        xp, (previous, following) = at.__array_namespace__(), nearest_valid(valid)
        first = at[::every]
        middle = previous[(first + every // 2).clip(max=last)]
        middle = xp.where(middle >= first, middle, following[first].clip(max=last))[:, None]
        wanted = middle + np.array([-reach, 0, reach])
        index = wanted.clip(0, last)
        index = xp.where(valid[index] & (index == wanted), index, middle)
        return index, np.arange(len(at)) // every


def what_lasts(
    scores: Float[Array, "m k rows columns"], live: Bool[Array, "m k"]
) -> Float[Array, "m rows columns"]:
    """For the middle of k = 4n - 1 segments, the mean of two morphological openings in time.

    One is the highest score that is kept up for n consecutive segments around it, and the other for
    2n. A short video needs only what it has, and the longer run may go on past a video's end.
    """
    n = (live.shape[1] + 1) // 4
    scores = jnp.where(live[..., None, None], scores, jnp.inf)
    lowest = materialise(reduce(jnp.minimum, (scores[:, i : i + 3 * n] for i in range(n))))
    counts = total(live[:, i : i + 2 * n].astype(jnp.int32) for i in range(n))

    def highest(runs: Array, eligible: Array) -> Array:
        return jnp.where(eligible[..., None, None] & jnp.isfinite(runs), runs, 0).max(axis=1)

    fullest = counts[:, n:] == counts[:, n:].max(axis=1, keepdims=True)
    short = highest(lowest[:, n : 2 * n], fullest)
    long = highest(jnp.minimum(lowest[:, : 2 * n], lowest[:, n:]), counts == n)
    return jnp.where((counts == n).any(axis=1)[:, None, None], (short + long) / 2, short)


def _hidden(memory: dict[str, Any], times: str) -> Bool[Array, " m"]:
    start, stop = memory["hidden_period"]
    return (memory[times] > start) & (memory[times] < stop)
