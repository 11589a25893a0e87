"""Takes a run through its phases, from wherever it stands.

    synthetic    the encoder and head learn from made anomalies, if the recipe has them
    classifier   the encoder learns from the videos' labels, later from the cleaned ones   } each
    cleaner      the head learns from the classifier's confident labels                    } round

What a phase needs beyond the state is worked out again from that state, so resuming is exact.
"""

from contextlib import AbstractContextManager, nullcontext

import jax
import numpy as np

from htsnet_jax import hosts
from htsnet_jax.config import Config
from htsnet_jax.console import log
from htsnet_jax.data.tables import write_table
from htsnet_jax.model.detector import Variables
from htsnet_jax.run import Run
from htsnet_jax.scoring.scorer import Scorer
from htsnet_jax.training import calibration
from htsnet_jax.training.blending import blended, teaching
from htsnet_jax.training.cleaner import CleanerStep, Survey
from htsnet_jax.training.feed import feed, fits, with_fixed_data
from htsnet_jax.training.loop import Advance, run_steps
from htsnet_jax.training.material import Material
from htsnet_jax.training.patterns import fit_patterns
from htsnet_jax.training.sharding import Devices
from htsnet_jax.training.state import Phase, State, initial_state
from htsnet_jax.training.step import EncoderStep, Tables
from htsnet_jax.training.survey import clean, survey, write_labels

_FEW_SEGMENTS = 25


def plan_phases(config: Config, synthetic: bool, weak: bool) -> list[Phase]:
    """The first phase starts from nothing, and takes `steps` at the full learning rate."""
    assert config.steps and config.training.learning_rate, "the config is not settled"
    names = ["synthetic"] * synthetic + ["classifier", "cleaner"] * config.weak.rounds * weak
    phases = [Phase(names[0], 0, config.steps, config.training.learning_rate)]
    for name in names[1:]:
        steps = config.weak.cleaner_steps if name == "cleaner" else config.weak.classifier_steps
        assert steps and config.weak.learning_rate
        phases.append(Phase(name, phases[-1].stop + 1, steps, config.weak.learning_rate))
    return phases


def fit(run: Run, material: Material) -> None:
    if not fits(material.videos, run.config.machine):
        log.info("The footage takes over half of machine.memory_mb, so it is streamed from disk.")
    _Trainer(run, material).fit()


class _Trainer:
    def __init__(self, run: Run, material: Material) -> None:
        self.run, self.material, self.devices = run, material, Devices.all()
        self.phases = plan_phases(run.config, bool(material.catalogue), bool(material.clips))
        self.first_classifier = next((p for p in self.phases if p.name == "classifier"), None)
        self.held = list(zip(material.videos, material.held, strict=True))
        self._survey: Survey | None = None

    def fit(self) -> None:
        run, devices, clips = self.run, self.devices, self.material.clips
        segments = np.size(clips.row) if clips else 0
        start = jax.jit(
            lambda: initial_state(run.detector, self.phases[0], segments),
            out_shardings=devices.replicated,
        )
        with run.checkpoints() as checkpoints:
            if items := checkpoints.restore(jax.eval_shape(start).items(), devices.replicated):
                state = State(variables=items["variables"], **items["training"])
                log.info(f"Resuming at step {int(state.step)} of {self.phases[-1].stop}.")
            else:
                state = start()
            for phase in self.phases:
                if int(state.step) < phase.stop:
                    with self._open(phase, state) as advance:
                        state = run_steps(run, checkpoints, state, advance, phase)
                if int(state.step) == phase.stop:
                    state = devices.replicate(self._close(phase, jax.device_get(state)))
                    checkpoints.save(phase.stop + 1, state.items())
        if not hosts.is_leader():
            return
        final = jax.device_get(state)
        if clips:
            write_labels(run, self.material, final.labels)
        threshold, segments = calibration.find_threshold(run, final.variables, self.held)
        if segments < _FEW_SEGMENTS:
            log.warning(
                f"The alarm threshold rests on only {segments} held-out segments, so it is rough: "
                "it may miss events or raise false alarms. More normal footage makes it surer."
            )
        run.set_threshold(threshold, quantile=run.config.alarm.quantile, segments=segments)

    def _surveyed(self, variables: Variables) -> Survey:
        if self._survey is None:
            self._survey = survey(Scorer(self.run, jax.device_get(variables)), self.material)
        return self._survey

    def _open(self, phase: Phase, state: State) -> AbstractContextManager[Advance]:
        material, detector, devices = self.material, self.run.detector, self.devices
        if phase.name == "cleaner":
            cleaner, seen = CleanerStep(detector, devices, phase), self._surveyed(state.variables)
            return nullcontext(with_fixed_data(cleaner, material.clips, seen))
        self._survey = None
        clips = material.clips if phase.name == "classifier" else None
        cleaned = clips is not None and phase is not self.first_classifier
        step = EncoderStep(detector, devices, phase, material.videos[0].size, cleaned)
        if clips:
            step = teaching(self.run, material, step, state.one_class)
        return feed(step, Tables(material.catalogue, clips), material.videos)

    def _close(self, phase: Phase, state: State) -> State:
        variables, labels, clips = state.variables, dict(state.labels), self.material.clips
        one_class = variables if clips and phase.name == "synthetic" else state.one_class
        if one_class and phase is self.phases[-2]:
            variables = blended(self.run, self.material, variables, one_class)
        if phase.name != "cleaner":
            variables = calibration.recentred(self.run, variables, self.held)
        if phase.name == "classifier":
            labels["mean"] = self._surveyed(variables).label
        if phase is self.first_classifier:
            labels["first"] = labels["mean"].copy()
        if clips and phase.name == "cleaner":
            labels["cleaned"] = clean(Scorer(self.run, variables), clips, self._surveyed(variables))
        if clips and phase is self.phases[-1]:
            variables = self._with_patterns(variables)
        return State(
            variables,
            jax.tree.map(np.zeros_like, state.optimiser),
            state.step + 1,
            labels,
            jax.tree.map(np.copy, one_class),
        )

    def _with_patterns(self, variables: Variables) -> Variables:
        run, scorer = self.run, Scorer(self.run, variables)
        videos = [video for video in self.material.videos if video.source.anomalous]
        scores = [scorer.score_segments(video.segments()) for video in videos]
        classes = [run.origin.classes.index(str(video.source.category)) for video in videos]
        threshold, _ = calibration.find_threshold(run, variables, self.held)
        variables, missed = fit_patterns(
            run.detector, variables, scores, classes, threshold, run.config.alarm.min_segments
        )
        if not hosts.is_leader():
            return variables
        path, sources = run.path / "videos_without_event.csv", [videos[i].source for i in missed]
        write_table(path, ("video", "class"), ((s.name, s.category) for s in sources))
        if missed:
            log.warning(
                f"{len(missed)} of {len(videos)} anomalous training videos, such as "
                f"{sources[0].name}, have no event and teach no pattern. {path} lists them."
            )
        return variables
