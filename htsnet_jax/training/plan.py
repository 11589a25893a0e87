"""Decides a run's phases, and the settings that depend on the data.

synthetic    the encoder and the head learn from synthetic anomalies
appearance   the appearance cue learns to tell synthetic objects from the usual changes
classifier   the encoder learns from the video labels, and later from the cleaned ones  } each
cleaner      the head learns from the classifier's confident labels, and cleans them    } round
"""

from htsnet_jax.config import Config, flatten, with_settings
from htsnet_jax.model.detector import uses_appearance, uses_synthesis
from htsnet_jax.training.appearance.phase import AppearancePhase
from htsnet_jax.training.data.training_set import TrainingSet
from htsnet_jax.training.phase import Phase, Setup
from htsnet_jax.training.schedule import Schedule
from htsnet_jax.training.synthetic.phase import SyntheticPhase
from htsnet_jax.training.weak.classifier import ClassifierPhase
from htsnet_jax.training.weak.cleaner import CleanerPhase
from htsnet_jax.training.weak.pseudo_labels import PseudoLabeller
from htsnet_jax.video.input_spec import InputKind

_MIN_STEPS, _MAX_STEPS = 1000, 4000
_STEPS_PER_10_S = 50

_DEFAULTS = {
    # For the CNN, and for features.
    "steps": (_MAX_STEPS, 200),
    "training.learning_rate": (4e-3, 5e-4),
    "weak.classifier_steps": (300, 100),
    "weak.learning_rate": (1e-3, 3e-4),
    "weak.bag": ((2, 6), (32, 32)),
}
DEPENDS_ON_DATA = tuple(_DEFAULTS)
"""The settings for which null means a value that suits the data. A run stores that value."""


def resolve_defaults(config: Config, data: TrainingSet) -> Config:
    """Fills in the settings that depend on the data.

    Short footage, and features, get fewer steps to avoid overfitting.
    """
    frames, given = data.spec.kind is InputKind.FRAMES, flatten(config)
    defaults = {name: cnn if frames else other for name, (cnn, other) in _DEFAULTS.items()}
    if frames:
        steps = _MIN_STEPS + _STEPS_PER_10_S * round(data.normal_seconds / 10)
        defaults["steps"] = min(_MAX_STEPS, steps)
    return with_settings(config, {name: given[name] or defaults[name] for name in defaults})


def phase_lengths(config: Config, kind: InputKind, weak: bool) -> list[int]:
    """The steps of each phase. The first has `steps`, whichever it is."""
    lengths = [config.steps] * uses_synthesis(config, kind)
    lengths += [config.appearance.steps] * uses_appearance(config, kind)
    lengths += [config.weak.classifier_steps, config.weak.cleaner_steps] * config.weak.rounds * weak
    assert config.steps, "call resolve_defaults first"
    return [config.steps, *(steps or 0 for steps in lengths[1:])]


def plan_phases(setup: Setup) -> list[Phase]:
    """The run's phases. The first has the full learning rate."""
    config, weak = setup.config, setup.config.weak
    lengths = iter(phase_lengths(config, setup.data.spec.kind, bool(setup.data.segments)))
    phases: list[Phase] = []

    def schedule(rate: float | None = None) -> Schedule:
        # A phase's finishing step has a number too.
        start = phases[-1].schedule.stop + 1 if phases else 0
        rate = rate or (weak.learning_rate if phases else config.training.learning_rate)
        assert rate, "call resolve_defaults first"
        return Schedule(config.seed, start, next(lengths), rate)

    if setup.data.blobs:
        phases.append(SyntheticPhase(setup, schedule()))
    if setup.detector.appearance:
        phases.append(AppearancePhase(setup, schedule(config.appearance.learning_rate)))
    if setup.data.segments:
        labeller = PseudoLabeller(setup)
        for number in range(weak.rounds):
            first, last = number == 0, number == weak.rounds - 1
            phases.append(ClassifierPhase(setup, schedule(), labeller, first, last))
            phases.append(CleanerPhase(setup, schedule(), labeller, last))
    return phases
