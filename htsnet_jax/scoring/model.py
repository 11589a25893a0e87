"""A trained model: everything that scoring needs, with no paths."""

from dataclasses import dataclass, replace

import jax
import numpy as np
from jaxtyping import Float

from htsnet_jax.config import Config
from htsnet_jax.model.detector import Detector, Variables
from htsnet_jax.model.pattern import PatternClassifier, summarise
from htsnet_jax.video.camera import Signatures
from htsnet_jax.video.readers import FeatureReader, VideoReader, open_reader
from htsnet_jax.video.sources import Source

_classify = jax.jit(PatternClassifier.apply, static_argnums=0)


@dataclass(frozen=True)
class Model:
    config: Config
    detector: Detector
    variables: Variables
    threshold: float = 0.5
    classes: tuple[str, ...] = ()
    """The anomaly classes among the training videos."""
    backgrounds: Signatures | None = None
    """How the scene looked in training, to recognise footage from another camera."""

    def with_variables(self, variables: Variables) -> "Model":
        return replace(self, variables=jax.device_put(variables))

    def read(self, source: Source) -> VideoReader | FeatureReader:
        """The source as the segments that this model takes."""
        return open_reader(source, self.detector.spec, self.config.footage, self.backgrounds)

    def summarise(
        self, descriptors: Float[np.ndarray, "n d"], evidence: Float[np.ndarray, "n 2"]
    ) -> Float[np.ndarray, "3 d"]:
        """The pattern classifier's input for these segments."""
        return summarise(descriptors, self.config.weak.pattern_focus * evidence.max(axis=1))

    def classify(
        self, descriptors: Float[np.ndarray, "n d"], evidence: Float[np.ndarray, "n 2"]
    ) -> str:
        """The class of the anomaly in these segments. Empty if no class had an example."""
        variables = self.variables["pattern"]
        if not np.any(PatternClassifier.examples(variables)):
            return ""
        summary = self.summarise(descriptors, evidence)
        logits = _classify(self.detector.pattern, variables, summary[None])
        return self.classes[np.asarray(logits).argmax()]
