"""The novelty cue."""

import jax
import numpy as np
import pytest

from htsnet_jax.config import Novelty
from htsnet_jax.model.features import NoveltyCue


def test_novelty_is_the_mean_distance_to_the_nearest_segments_and_prototypes():
    rng, cue = np.random.default_rng(0), NoveltyCue(Novelty(memory=5, reach=3, width=4))
    nodes, prototypes = rng.normal(size=(20, 4)), rng.normal(size=(5, 4))
    mask = np.isin(np.arange(20), [0, 1, 2, 4, 5, 6, 7, 8, 13, 18, 19])
    index, live = cue.stages[0].select(mask, np.arange(20))
    variables = {"memory": {"novelty": {"prototypes": prototypes}}}
    found = jax.jit(cue.distance)(variables, {"node": nodes[index]}, live)["distance"]
    for i in np.flatnonzero(mask):
        near = [j for j in np.flatnonzero(mask) if 0 < abs(i - j) <= 3]
        own, known = (
            sorted(np.linalg.norm(nodes[i] - x, axis=1)) for x in (nodes[near], prototypes)
        )
        assert found[i] == pytest.approx(np.mean(own[:2] + known[len(own) : 2] + known[:2]), 1e-5)
