"""Plans the jobs: the training runs that a table's config asks for."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from htsnet_jax.config import Config, Table, Variant, deciding_settings
from htsnet_jax.config_files import load_config
from htsnet_jax.datasets import splits
from htsnet_jax.files import hash_json
from htsnet_jax.messages import UserError
from htsnet_jax.model.appearance.cue import AppearanceCue
from htsnet_jax.model.detector import CUES
from htsnet_jax.model.encoder import MOTION
from htsnet_jax.model.patches.cue import PatchCue
from htsnet_jax.video.sources import Source

MAIN = "HTSNet"
SIMILARITY, TEMPORAL = "Similarity branch alone", "Temporal branch alone"
SMOOTHED, ENCODER = "Encoder with Gaussian smoothing", "Encoder alone"


def row_without(cue: str) -> str:
    names = {AppearanceCue.name: "the memory", PatchCue.name: "the patches"}
    return "Without " + names.get(cue, f"the {cue} cue")


_CUE_ROWS = [row_without(MOTION), *(row_without(cue.name) for cue in CUES)]
ABLATIONS = *_CUE_ROWS, SIMILARITY, TEMPORAL, SMOOTHED, ENCODER
"""The rows that are computed from MAIN's runs, with no training of their own."""


@dataclass(frozen=True)
class Job:
    method: str
    config: Config
    protocol: str | None
    fold: int | None
    split: splits.Split | None = None
    """The folds, if they come from a file."""

    @property
    def name(self) -> str:
        fold = f"-fold{self.fold}" if self.fold else ""
        return f"{_slug(self.method)}-seed{self.config.seed}{fold}"

    @property
    def digest(self) -> str:
        given = [self.split] if self.split else []
        return hash_json([deciding_settings(self.config), self.protocol, self.fold, *given])

    @property
    def sample(self) -> tuple[int, int | None]:
        """Jobs of one method that agree in this are pooled into one AUC."""
        return self.config.seed, None if self.protocol == splits.CROSS_VALIDATED else self.fold


def plan_jobs(
    config: Config, videos: Mapping[str, Source], split: splits.Split | None = None
) -> list[Job]:
    """The config's own runs come first. A mistake in any variant is found before any training.

    The rows that name no protocol use the folds of `split`, if it is given.
    """
    table, base = config.table, replace(config, table=Table())
    jobs: list[Job] = []
    names = {_slug(name): name for name in ABLATIONS}
    for variant in (Variant(MAIN, protocol=table.protocol, seeds=table.seeds), *table.variants):
        if (slug := _slug(variant.name)) in names:
            raise UserError(
                f"table.variants: {variant.name!r} is too similar to the row {names[slug]!r}. "
                "Rename it, so that its letters or digits differ."
            )
        names[slug] = variant.name
        try:
            jobs += _jobs_of(variant, base, variant.protocol or table.protocol, videos, split)
        except UserError as error:
            raise UserError(f"The table's row {variant.name!r}: {error}") from None
    return jobs


def _jobs_of(
    variant: Variant,
    base: Config,
    protocol: str | None,
    videos: Mapping[str, Source],
    split: splits.Split | None,
) -> list[Job]:
    if protocol not in (None, *splits.PROTOCOLS):
        raise UserError(
            f"{protocol} is not a protocol ({', '.join(splits.PROTOCOLS)}). "
            "Leave it out to train on the data as it is laid out."
        )
    config = replace(load_config(variant.config, variant.settings, base), table=Table())
    if (config.fps, config.part) != (base.fps, base.part):
        raise UserError("fps and part belong to the data, so a variant cannot change them.")
    if config.machine.several_hosts:
        raise UserError("a job runs on one host. Spread the jobs over hosts with --job.")
    folds: list[int | None] = [None]
    if protocol in (splits.CROSS_VALIDATED, splits.SIX_FOUR):
        folds = list(splits.draw_split(protocol, videos, config.seed))
    if split := None if protocol else split:
        folds, protocol = list(split), splits.GIVEN
    return [
        Job(variant.name, replace(config, seed=config.seed + offset), protocol, fold, split)
        for offset in range(variant.seeds)
        for fold in folds
    ]


def _slug(name: str) -> str:
    return "-".join(re.findall(r"[^\W_]+(?:\.[0-9]+)?", name.casefold()))[:60] or "row"
