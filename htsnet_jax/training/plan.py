"""Decides a run's phases.

synthetic    the encoder and the head learn from synthetic anomalies
appearance   the appearance cue learns to tell synthetic objects from the usual changes
classifier   the encoder learns from the video labels, and later from the cleaned ones  } each
cleaner      the head learns from the classifier's confident labels, and cleans them    } round
"""

from htsnet_jax.training.appearance.phase import AppearancePhase
from htsnet_jax.training.lengths import phase_lengths
from htsnet_jax.training.phase import Phase, Setup
from htsnet_jax.training.schedule import Schedule
from htsnet_jax.training.synthetic.phase import SyntheticPhase
from htsnet_jax.training.weak.classifier import ClassifierPhase
from htsnet_jax.training.weak.cleaner import CleanerPhase
from htsnet_jax.training.weak.pseudo_labels import PseudoLabeller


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
