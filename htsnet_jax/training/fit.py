"""Trains a model: plans its phases, and goes through them from the start or from a checkpoint.

synthetic    the encoder and the head learn from synthetic anomalies
appearance   the appearance cue remembers the footage, or learns to tell objects from it
classifier   the encoder learns from the video labels, and later from the cleaned ones  } each
cleaner      the head learns from the classifier's confident labels, and cleans them    } round
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from htsnet_jax.messages import log
from htsnet_jax.model.appearance.cue import AppearanceCue
from htsnet_jax.model.cue import Cue, Variables
from htsnet_jax.model.detector import Detector
from htsnet_jax.model.features import NoveltyCue
from htsnet_jax.model.patches.cue import PatchCue
from htsnet_jax.scoring.stream import TrainedModel
from htsnet_jax.training.appearance.phase import appearance_training
from htsnet_jax.training.data.feed import fits_in_memory
from htsnet_jax.training.loop import Recorder, run_steps
from htsnet_jax.training.patches import patch_training
from htsnet_jax.training.phase import CuePhase, CueTraining, Phase, Setup, phase_lengths
from htsnet_jax.training.state import Schedule, State
from htsnet_jax.training.synthetic import phase as synthetic
from htsnet_jax.training.synthetic.phase import SyntheticPhase
from htsnet_jax.training.weak import classifier, cleaner
from htsnet_jax.training.weak.classifier import ClassifierPhase
from htsnet_jax.training.weak.cleaner import CleanerPhase
from htsnet_jax.training.weak.novelty import novelty_training
from htsnet_jax.training.weak.pseudo_labels import PseudoLabeller

CUE_TRAINING: dict[type[Cue], Callable[[Any, Setup], CueTraining]] = {
    PatchCue: patch_training,
    AppearanceCue: appearance_training,
    NoveltyCue: novelty_training,
}
"""For each cue beside the encoder, a function of that cue and the run that says how to train it."""

Measure = Callable[[TrainedModel], dict[str, float]]

_init = jax.jit(Detector.init, static_argnums=0)


class Plan:
    """A run's phases, and the state that they start from."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self._cues = {cue: CUE_TRAINING[type(cue)](cue, setup) for cue in setup.detector.cues[1:]}
        self.phases: list[Phase] = []
        if setup.data.blobs:
            self._add(SyntheticPhase, "synthetic", synthetic.train_step)
        for cue, own in self._cues.items():
            if cue.steps is not None:
                self._add(CuePhase, cue.name, own.train_step, own, rate=own.learning_rate)
        rounds, labeller = setup.config.weak.rounds, PseudoLabeller(setup)
        for number in range(rounds if setup.data.segments else 0):
            first, last = number == 0, number == rounds - 1
            self._add(ClassifierPhase, "classifier", classifier.train_step, labeller, first, last)
            self._add(CleanerPhase, "cleaner", cleaner.train_step, labeller, last)

    def _add(self, kind: Any, name: str, step: Any, *more: Any, rate: float | None = None) -> None:
        setup, config = self.setup, self.setup.config
        lengths = phase_lengths(config, setup.detector, bool(setup.data.segments))
        # A phase's finishing step has a number too.
        start = sum(phase.schedule.steps + 1 for phase in self.phases)
        usual = config.weak.learning_rate if self.phases else config.training.learning_rate
        schedule = Schedule(config.seed, start, lengths[len(self.phases)], rate or usual)
        self.phases.append(kind(name, step, setup, schedule, *more))

    def initial_state(self) -> State:
        variables = jax.device_get(
            _init(self.setup.detector, jax.random.key(self.setup.config.seed))
        )
        for cue, training in self._cues.items():
            variables = cue.with_memory(variables, **training.memory())
        return self.setup.devices.replicate_state(self._state_around(variables))

    def restored_state(self, items: dict[str, Any]) -> State:
        state = self._state_around(items["variables"]).with_items(items)
        return self.setup.devices.replicate_state(state)

    def _state_around(self, variables: Variables) -> State:
        setup, schedule = self.setup, self.phases[0].schedule
        shapes = jax.eval_shape(schedule.optimiser(setup.config).init, variables["params"])
        moments, labels = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes), {}
        if segments := setup.data.segments:
            names = "first", "cleaned", "mean"
            labels = {name: np.zeros(segments.size, np.float32) for name in names}
        return State(
            setup.detector, setup.config, schedule, variables, moments, np.int32(0), labels, {}
        )


def fit(plan: Plan, recorder: Recorder, measure: Measure | None = None) -> State:
    """Runs the remaining steps of all phases, on every host."""
    setup, phases = plan.setup, plan.phases

    def validate(step: int, variables: Variables) -> None:
        """Leaves out the cues whose phases are not over, since they are not calibrated yet."""
        if measure:
            unready = [phase.name for phase in phases if step <= phase.schedule.stop]
            cues = [cue.name for cue in setup.detector.cues if cue.name not in unready]
            recorder.log(step, measure(setup.model(variables).with_cues(cues)))

    if not fits_in_memory(setup.data.buffer, setup.config.machine):
        log.info("The footage is too large for the memory, so it is streamed from disk.")
    if recorder.latest_step is None:
        state = plan.initial_state()
    else:
        state = plan.restored_state(recorder.restore())
        log.info(f"Resuming at step {int(state.step)} of {phases[-1].schedule.stop}.")
    for phase in phases:
        stop = phase.schedule.stop
        if int(state.step) < stop:
            state = run_steps(phase, state, recorder, validate)
        if int(state.step) == stop:
            state = phase.finish(state)
            validate(stop + 1, state.variables)
            recorder.save(stop + 1, state.items())
    return state
