"""The learned appearance cue, which needs no pretrained weights and gains from long footage."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Real

from htsnet_jax import config
from htsnet_jax.config import Config
from htsnet_jax.model.appearance.network import STILL_CELL, MemoryGraph
from htsnet_jax.model.appearance.stills import STILL_FRAMES, StillMaker, median, middle_three
from htsnet_jax.model.cue import Columns, Cue, Stage, Variables, centre_for
from htsnet_jax.video.input_spec import InputSpec

_FLOOR_DEPTH, _FLOOR_DISTANCE = 10.0, 0.15
"""The floor is this far below its highest at no distance, and levels off beyond this distance."""
_FLOOR_BELOW_NORMAL = 4.0
"""The highest floor is this far below the top of normal, so the floor raises no event."""
_NO_FLOOR = -1e4


@dataclass(frozen=True)
class AppearanceCue(Cue):
    """Its memory holds normal `stills`, their `times`, and the highest `floor` of a logit."""

    name = "appearance"
    settings: config.Appearance
    stills: StillMaker
    size: tuple[int, int]
    """That of the working frames."""
    persist: int
    """A change must show in this many consecutive stills."""

    @classmethod
    def build(cls, config: Config, spec: InputSpec) -> Cue | None:
        settings = config.appearance
        learned = settings.learned if spec.kind.uses_patches(config) else True
        if not (learned and spec.kind.uses_appearance(config)):
            return None
        persist = max(1, round(settings.persist_s / config.footage.segment_period_s))
        stills = StillMaker.build(config, spec.size, settings.max_rows, settings.still_gap_s)
        return cls(settings, stills, spec.size, persist)

    @property
    def graph(self) -> MemoryGraph:
        return MemoryGraph(self.settings)

    @property
    def steps(self) -> int:
        return self.settings.steps

    @property
    def join_s(self) -> float:
        return float(self.settings.join_s)

    def init(self, key: Array, spec: InputSpec) -> Variables:
        stills = jnp.zeros((self.settings.memory, *self.stills.shape(self.size)))
        memory = {
            "stills": stills,
            "times": jnp.zeros(len(stills)),
            "hidden": jnp.zeros(len(stills)),
            "centre": jnp.zeros(()),
            "floor": jnp.full((), _NO_FLOOR, jnp.float32),
        }
        params = self.graph.init(key, stills[:1, None], stills, memory["hidden"][None])["params"]
        return {"params": {self.name: params}, "memory": {self.name: memory}}

    def forgetting(self, variables: Variables, start_s: float, stop_s: float) -> Variables:
        times = np.asarray(self.memory(variables)["times"])
        return self.with_memory(variables, hidden=np.float32((times > start_s) & (times < stop_s)))

    def encode(
        self, variables: Variables, segments: Real[Array, "n frames h w"], flow: Array | None
    ) -> Columns:
        return {"thumbnail": self.stills.thumbnails(segments[:, segments.shape[1] // 2])}

    @property
    def stages(self) -> list[Stage]:
        return [
            Stage(
                self.compare,
                ("thumbnail",),
                before=self.stills.look_back,
                after=self.stills.span,
                selection=self.stills.select,
                crosses_files=True,
            ),
            Stage(self.lasting, ("change",), before=self.persist - 1, after=0, crosses_files=True),
        ]

    def compare(
        self, variables: Variables, selected: Columns, has_past: Bool[Array, " m"] | None
    ) -> Columns:
        """Compares each still with the memory and with its own past."""
        memory, thumbnails = self.memory(variables), selected["thumbnail"]
        stills = middle_three(thumbnails[:, :STILL_FRAMES])
        past = None if has_past is None else (median(thumbnails[:, STILL_FRAMES:]), has_past)
        params = {"params": variables["params"][self.name]}
        found: Any = self.graph.apply(
            params, stills, memory["stills"], memory["hidden"][None], past
        )
        heat, distance = found
        # Far below an alarm, the edge function's logits are noise, and the distance ranks better.
        floor = memory["floor"] + _FLOOR_DEPTH * (jnp.tanh(distance / _FLOOR_DISTANCE) - 1)
        change = jnp.logaddexp(jax.nn.logsumexp(heat, axis=(1, 2)), floor)
        return {
            "change": change,
            self.heat: self.stills.on_frame_cells(heat, STILL_CELL, self.size),
        }

    def lasting(self, variables: Variables, recent: Columns, live: Bool[Array, "m k"]) -> Columns:
        """The lowest of each logit and the valid ones just before it, which removes brief peaks."""
        logits = recent["change"]
        return {self.name: jnp.where(live, logits, logits[:, -1:]).min(axis=1)}

    def evidence(self, variables: Variables, logit: Float[Array, " n"]) -> Float[Array, " n"]:
        above = super().evidence(variables, logit)
        return jax.nn.leaky_relu(above, self.settings.normal_slope)

    def calibrated(self, variables: Variables, normal: float, trust: float) -> Variables:
        # Little footage shows few of the places where people may stand, so the margin is wide.
        lowest = self.settings.lowest_centre
        centre = centre_for(normal, trust, lowest, self.settings.margin - lowest)
        floor = np.float32(normal - _FLOOR_BELOW_NORMAL)
        return self.with_memory(variables, centre=centre, floor=floor)
