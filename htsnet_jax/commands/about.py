"""What a run stores about its making, for `htsnet info`."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from htsnet_jax.results.record import versions
from htsnet_jax.training.data.training_set import TrainingSet
from htsnet_jax.video.decode import recording_of
from htsnet_jax.video.sources import Source


def about_training(data: TrainingSet, sources: Sequence[Source]) -> dict[str, Any]:
    days = sorted(start.date().isoformat() for s in sources if (start := recording_of(s).start))
    return {
        "finished": datetime.now().astimezone().isoformat(timespec="seconds"),
        "normal_hours": data.hours(held_out=False) if data.spec.is_video else None,
        "recorded": days[:1] + days[-1:],
        "versions": versions(),
    }
