"""Measures a run on the videos of DATA/val/, which never affect its weights or its threshold."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from htsnet_jax.commands.batch import Batch
from htsnet_jax.console import log, without_warnings
from htsnet_jax.datasets.labelled import LabelledDataset
from htsnet_jax.errors import raise_all
from htsnet_jax.model.detector import Variables
from htsnet_jax.results import metrics
from htsnet_jax.results.outcome import Outcome
from htsnet_jax.runs.folder import RunFolder
from htsnet_jax.scoring.model import Model
from htsnet_jax.video.sources import Source

_LOGGED = ("auc", "auc_encoder_only", "auc_anomalous_videos", "auc_video", "ap", "mean_score")


@dataclass(frozen=True)
class Validation:
    run: RunFolder
    labelled: LabelledDataset

    def scalars(self, variables: Variables, with_appearance: bool) -> dict[str, float]:
        """The metrics that need no threshold, since that is set only when training ends."""
        detector = self.run.detector
        detector = detector if with_appearance else replace(detector, appearance=None)
        with without_warnings():
            model = Model(self.run.config, detector, self.run.variables(variables))
            found = self._measure(model).metrics or {}
        scalars = {f"val/{name}": found[name] for name in _LOGGED if found.get(name) is not None}
        log.info(", ".join(f"{name} {value:.4f}" for name, value in scalars.items()))
        return scalars

    def finish(self, model: Model) -> Outcome:
        outcome = self._measure(model)
        self.run.store_validation(outcome.metrics or {})
        return outcome

    def _measure(self, model: Model) -> Outcome:
        """Without labels for the frames, a truth is a single flag: that of the video's class."""
        given, sources = self.labelled.val_truths, self.labelled.dataset.val
        outcome = Batch(model, sources if given else [*map(_by_rows, sources)]).score()
        raise_all(list(outcome.failures.values()))
        videos, classes = outcome.videos, metrics.classes_of(sources)
        found: dict[str, Any]
        if given:
            truths = {v.video: given[v.video].per_frame(v.video, v.times) for v in videos}
            found = metrics.measure(videos, truths, outcome.events, classes)
        else:
            truths = {source.name: np.array([source.anomalous]) for source in sources}
            found = metrics.measure_videos(videos, truths, classes)
        found["mean_score"] = float(np.concatenate([video.scores for video in videos]).mean())
        return replace(outcome, truths=truths, metrics=found)


def _by_rows(source: Source) -> Source:
    """With no labels for the frames, it does not matter which of them a row of features covers."""
    return replace(source, frames_per_row=source.frames_per_row or 1)
