"""The settings whose defaults depend on the data, and the length of each phase."""

from htsnet_jax.config import Config, flatten, with_settings
from htsnet_jax.model.detector import uses_appearance, uses_synthesis
from htsnet_jax.training.data.training_set import TrainingSet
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
