"""The baseline for the graphs: the encoder's scores under the best Gaussian smoothing."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float
from scipy.signal import convolve
from scipy.special import logit

from htsnet_jax.auc_table.trials import Frames

Reading = Callable[[Frames], Float[np.ndarray, " frames"]]

_WIDTHS = (0.5, 1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 12)
"""The standard deviations tried, in segments."""
_EPSILON = 1e-15


def best_smoothing(auc_of: Callable[[Reading], float]) -> tuple[Reading, str]:
    """The smoothing with the best AUC on the scored videos, and a note that says so."""
    ways = ((width, of_logits) for width in _WIDTHS for of_logits in (False, True))
    width, of_logits = max(ways, key=lambda way: auc_of(_smoothing(*way)))
    return _smoothing(width, of_logits), (
        f"The Gaussian smooths {'logits' if of_logits else 'probabilities'} with a deviation of "
        f"{width:g} segments. It is the best of {len(_WIDTHS)} widths, on logits or probabilities. "
        "It was chosen on these same videos, so its AUC is optimistic."
    )


def _smoothing(width: float, of_logits: bool) -> Reading:
    def read(video: Frames) -> Float[np.ndarray, " frames"]:
        values = logit(video.encoder.clip(_EPSILON, 1 - _EPSILON)) if of_logits else video.encoder
        deviation = width * len(values) / video.segments
        radius = int(4 * deviation + 0.5)
        kernel = np.exp(-0.5 * (np.arange(-radius, radius + 1) / deviation) ** 2)
        # A row of features can cover thousands of frames, and this then uses the FFT.
        return convolve(np.pad(values, radius, "edge"), kernel / kernel.sum(), "valid")

    return read
