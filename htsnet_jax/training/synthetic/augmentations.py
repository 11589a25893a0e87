"""The augmentations that turn normal footage into training crops, both normal and anomalous.

One routine, in crops.py, makes them all, and an augmentation is a set of its parameters. To add
one, add an entry to AUGMENTATIONS and a field of the same name to `Mix` in config.py.
"""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from htsnet_jax.config import Mix
from htsnet_jax.messages import UserError


class Augmentation(NamedTuple):
    """A pair is a range, from which a factor is drawn log-uniformly."""

    anomalous: Any = True
    pasted: Any = True
    """A moving blob is cut out and pasted into another moment. Otherwise the crop stays whole."""
    anywhere: Any = False
    """At a random position in the frame, not at the blob's own."""
    sped_up: Any = False
    """Frames are skipped, for 2 to 4 times the speed."""
    frozen: Any = False
    """The blob keeps one pose."""
    transposed: Any = False
    """The blob's rows and columns are swapped, which lays it on its side."""
    with_shape: Any = False
    """A random textured shape moves along with the blob."""
    hidden: Any = False
    """Only that shape is shown, at the blob's size."""
    turned: Any = False
    """The blob's course turns by a right angle."""
    speed: Any = (1.0, 1.0)
    size: Any = (0.92, 1.08)
    widen: Any = (1.0, 1.0)
    """A further factor on the width alone."""


AUGMENTATIONS = {
    "untouched": Augmentation(anomalous=False, pasted=False),
    "anywhere": Augmentation(anomalous=False, pasted=False, anywhere=True),
    # Without normal pasted blobs, the encoder would learn to detect the seams.
    "pasted": Augmentation(anomalous=False, speed=(0.75, 1.0), size=(0.85, 1.15), widen=(0.9, 1.1)),
    "hurried": Augmentation(pasted=False, sped_up=True),
    "fast": Augmentation(sped_up=True),
    "gliding": Augmentation(frozen=True, speed=(1.8, 5.0)),
    "pushed": Augmentation(speed=(1.8, 5.0)),
    "enlarged": Augmentation(size=(1.6, 3.0), speed=(1.6, 3.0)),
    "misplaced": Augmentation(anywhere=True),
    "wide": Augmentation(size=(0.5, 0.9), widen=(1.9, 3.3)),
    "rolling": Augmentation(frozen=True, size=(0.55, 1.0), widen=(1.7, 3.2), speed=(0.7, 2.0)),
    "lying": Augmentation(frozen=True, transposed=True, speed=(0.7, 2.0)),
    "blob": Augmentation(frozen=True, with_shape=True, hidden=True, speed=(0.7, 3.0)),
    "towing": Augmentation(with_shape=True),
    "riding": Augmentation(frozen=True, with_shape=True, speed=(1.2, 3.0)),
    "crossing": Augmentation(turned=True, speed=(1.0, 2.0)),
}


def augmentation_cycle(mix: Mix) -> Augmentation:
    """Each augmentation as often as the mix says, shuffled and stacked. Crops take them in turn."""
    counts = dataclasses.asdict(mix)
    entries = [AUGMENTATIONS[name] for name, count in counts.items() for _ in range(count)]
    if len({entry.anomalous for entry in entries}) < 2:
        raise UserError("training.mix needs a normal and an anomalous augmentation above 0.")
    order = np.random.default_rng(0).permutation(len(entries))
    return Augmentation(*(np.array(column)[order] for column in zip(*entries, strict=True)))
