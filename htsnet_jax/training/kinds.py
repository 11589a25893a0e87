"""The kinds of training crop. One routine makes them all; a kind is a row of its parameters."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from htsnet_jax.config import Mix
from htsnet_jax.errors import UserError


class Kind(NamedTuple):
    """Pairs are ranges, drawn from evenly on a log scale."""

    anomalous: Any = True
    pasted: Any = True
    """A mover is cut out and pasted into another moment; otherwise the crop stays whole."""
    anywhere: Any = False
    """At any place in the frame, not at the mover's own."""
    hurried: Any = False
    """Ticks are skipped, for 2 to 4 times the speed."""
    frozen: Any = False
    """The mover keeps one pose."""
    lying: Any = False
    """Its rows and columns are swapped."""
    blob: Any = False
    """A random shape and texture moves along with it."""
    hidden: Any = False
    """Only the blob is shown, at the mover's size."""
    crossing: Any = False
    """Its course turns by a right angle."""
    push: Any = (1.0, 1.0)
    """A factor on its velocity."""
    size: Any = (0.92, 1.08)
    widen: Any = (1.0, 1.0)
    """A further factor on its width alone."""


KINDS = {
    "untouched": Kind(anomalous=False, pasted=False),
    "anywhere": Kind(anomalous=False, pasted=False, anywhere=True),
    # Without this kind the encoder would learn to find seams.
    "pasted": Kind(anomalous=False, push=(0.75, 1.0), size=(0.85, 1.15), widen=(0.9, 1.1)),
    "hurried": Kind(pasted=False, hurried=True),
    "fast": Kind(hurried=True),
    "gliding": Kind(frozen=True, push=(1.8, 5.0)),
    "pushed": Kind(push=(1.8, 5.0)),
    "enlarged": Kind(size=(1.6, 3.0), push=(1.6, 3.0)),
    "misplaced": Kind(anywhere=True),
    "wide": Kind(size=(0.5, 0.9), widen=(1.9, 3.3)),
    "rolling": Kind(frozen=True, size=(0.55, 1.0), widen=(1.7, 3.2), push=(0.7, 2.0)),
    "lying": Kind(frozen=True, lying=True, push=(0.7, 2.0)),
    "blob": Kind(frozen=True, blob=True, hidden=True, push=(0.7, 3.0)),
    "towing": Kind(blob=True),
    "riding": Kind(frozen=True, blob=True, push=(1.2, 3.0)),
    "crossing": Kind(crossing=True, push=(1.0, 2.0)),
}


def deck(mix: Mix) -> Kind:
    """Each kind as often as its share, stacked. Successive crops go round this deck."""
    cards = [KINDS[name] for name, share in dataclasses.asdict(mix).items() for _ in range(share)]
    if len({card.anomalous for card in cards}) < 2:
        raise UserError("training.mix needs a share above 0 for a normal and an anomalous kind.")
    order = np.random.default_rng(0).permutation(len(cards))
    return Kind(*(np.array(column)[order] for column in zip(*cards, strict=True)))
