"""Trains a model: takes it through its phases, from the start or from a checkpoint."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import numpy as np

from htsnet_jax.console import log
from htsnet_jax.model.detector import Detector, Variables
from htsnet_jax.training.appearance.phase import AppearancePhase
from htsnet_jax.training.calibration import Threshold, find_threshold
from htsnet_jax.training.data.feed import fits_in_memory
from htsnet_jax.training.loop import Recorder, run_steps
from htsnet_jax.training.phase import Setup
from htsnet_jax.training.plan import plan_phases
from htsnet_jax.training.schedule import Schedule
from htsnet_jax.training.state import State
from htsnet_jax.training.weak.novelty import fit_novelty
from htsnet_jax.training.weak.patterns import videos_without_event
from htsnet_jax.training.weak.pseudo_labels import LabelRow, label_rows
from htsnet_jax.video.sources import Source

Measure = Callable[[Variables, bool], dict[str, float]]
"""Gives the values to log for the validation videos. It is told if the appearance cue is ready."""

_init = jax.jit(Detector.init, static_argnums=0)


@dataclass(frozen=True)
class Trained:
    variables: Variables
    threshold: Threshold
    labels: list[LabelRow]
    """In weak training, the labels of the anomalous training videos' segments."""
    without_event: list[Source]
    """The anomalous training videos in which the model finds no event."""


def initial_state(setup: Setup, schedule: Schedule) -> State:
    """The state before the first step, on the host."""
    variables = _init(setup.detector, jax.random.key(schedule.seed))
    variables = jax.device_get(variables)
    if setup.detector.appearance:
        variables["memory"] |= setup.stills.memory
    if cue := setup.detector.novelty:
        variables["memory"] = fit_novelty(cue, setup.data, setup.config)
    return _state_around(variables, setup, schedule)


def _state_around(variables: Variables, setup: Setup, schedule: Schedule) -> State:
    moments = jax.eval_shape(schedule.optimiser(setup.config).init, variables["params"])
    moments, labels = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), moments), {}
    if segments := setup.data.segments:
        labels = {
            name: np.zeros(segments.size, np.float32) for name in ("first", "cleaned", "mean")
        }
    one_class = variables if segments and setup.data.blobs else {}
    return State(variables, moments, np.zeros((), np.int32), labels, one_class)


def fit(setup: Setup, recorder: Recorder, measure: Measure | None = None) -> State:
    """Runs the remaining steps of all phases, on every host. The final state is on the host."""
    devices, phases = setup.devices, plan_phases(setup)
    ready = max((p.schedule.stop for p in phases if isinstance(p, AppearancePhase)), default=0)

    def validate(step: int, variables: Variables) -> None:
        if measure:
            recorder.log(step, measure(variables, step > ready))

    if not fits_in_memory(setup.data.buffer, setup.config.machine):
        log.info("The footage is too large for the memory, so it is streamed from disk.")
    if recorder.latest_step is None:
        state = devices.replicate_state(initial_state(setup, phases[0].schedule))
    else:
        shapes = _init.eval_shape(setup.detector, jax.random.key(0))
        like = _state_around(shapes, setup, phases[0].schedule).items()
        state = State.from_items(recorder.restore(like, devices.replicated))
        log.info(f"Resuming at step {int(state.step)} of {phases[-1].schedule.stop}.")
    for phase in phases:
        stop = phase.schedule.stop
        if int(state.step) < stop:
            state = run_steps(phase, state, recorder, validate)
        if int(state.step) == stop:
            state = phase.finish(jax.device_get(state))
            validate(stop + 1, state.variables)
            fresh = jax.tree.map(np.zeros_like, state.optimiser)
            state = devices.replicate_state(state._replace(optimiser=fresh, step=state.step + 1))
            recorder.save(stop + 1, state.items())
    return jax.device_get(state)


def conclude(setup: Setup, state: State) -> Trained:
    """Sets the threshold, and gathers what weak training found. One host is enough for this."""
    model = setup.model(state.variables)
    threshold = find_threshold(model, setup.data)
    if threshold.caution:
        log.warning(threshold.caution)
    return Trained(
        state.variables,
        threshold,
        label_rows(setup.data, state.labels),
        videos_without_event(model, setup.data, threshold.value),
    )
