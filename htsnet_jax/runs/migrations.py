"""Brings what earlier releases stored up to today's format.

Every migration of run and table
folders is in this file, and results/archive/format_1.py has that of result folders.

Run folders are upgraded in memory each time they are opened, and never rewritten.

To add or remove a setting, or to change run.json, edit the last Migration below. If its format has
been released, add a new one. A run that lacks a setting is refused, so tests/test_formats.py fails
until the migration is there.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from htsnet_jax.config import Config, flatten, recipe, with_settings
from htsnet_jax.errors import UserError

Values = dict[str, Any]


@dataclass(frozen=True)
class Migration:
    """The changes from one format to the next."""

    added: Values = field(default_factory=dict)
    """Each new setting, with the value that earlier runs were in effect made with."""
    removed: Values = field(default_factory=dict)
    """Each removed setting, with its former default. It must not affect a trained run's scores."""
    former_defaults: Values = field(default_factory=dict)
    """Each setting whose default changed, with the default before."""
    record: Callable[[Values], Values] = dict
    """Upgrades the content of run.json."""


def _name_the_input(record: Values) -> Values:
    if record["size"] is None:
        return record | {"input": "features"}
    if record["width"] is None:
        return record | {"input": "frames"}
    return record | {"input": "backbone", "crops": 10}


MIGRATIONS = {
    1: Migration(
        added={
            "flow.scales": (1, 2),
            "flow.damping": 5.0,
            "encoder.exceptions": 0,
            "encoder.pixel_scale": 8.0,
            "graph.squash": 1.25,
            "graph.feature_squash": 1.25,
            "graph.max_correction": 0.25,
            "graph.decay": 0.3,
            "graph.logit_width": 2.5,
            "graph.sharpness": 5.0,
            "graph.gain": 5.0,
            "weak.pattern_trend": 0.25,
            "weak.pattern_deviation": 0.0,
            "weak.pattern_focus": 0.0,
            "weak.novel_videos": 1,
            "appearance.enabled": False,
            "novelty.enabled": False,
            "fps_for_files": False,
            "footage.interpolate": False,
            "footage.stabilise": False,
            "training.disturbed": 0.0,
            "training.low_rate": 0.0,
            "training.occluded": 0.0,
            "training.one_way": None,
            "training.max_footage_mb": None,
            "alarm.stretches": None,
            "alarm.false_events_per_hour": None,
        },
        former_defaults={"weak.pattern_penalty": 0.03},
        record=lambda record: _name_the_input(record) | {"encoder": None},
    ),
}
"""By the format that each one upgrades."""

FORMAT = max(MIGRATIONS) + 1
"""The format in which run, table and result folders are written."""

FIRST_WITH_HASHES = 2


def format_of(folder: Path, record: Values) -> int:
    """The format that a folder's record states. One from a later release is refused."""
    if (version := record.get("format")) not in range(1, FORMAT + 1):
        raise UserError(
            f"{folder} has format {version}, and this release reads formats up to {FORMAT}. "
            "Upgrade htsnet-jax."
        )
    return int(record["format"])


def upgrade_run(version: int, record: Values, settings: Values) -> tuple[Values, Values]:
    """A run's run.json and its settings by dotted name, in today's format."""
    for migration in _since(version):
        record = migration.record(record)
        settings = {name: v for name, v in settings.items() if name not in migration.removed}
        settings = migration.added | settings
    return record, settings


def as_in_format(config: Config, version: int) -> Config:
    """What the same command meant in an earlier format, so that it still resumes that folder.

    Each setting that was added or changed since, if at today's default, takes its earlier value.
    """
    given, defaults = flatten(config), flatten(Config())
    earlier = (migration.added | migration.former_defaults for migration in _since(version)[::-1])
    added = {name: value for values in earlier for name, value in values.items() if name in given}
    return with_settings(config, {k: v for k, v in added.items() if given[k] == defaults[k]})


def stable_recipe(config: Config) -> Values:
    """The recipe in a form that new and removed settings do not change, for stored hashes."""
    values = recipe(config)
    for migration in reversed(_since(1)):
        old = migration.added
        values = {k: v for k, v in values.items() if k not in old or old[k] != v}
        values |= migration.removed
    return values


def _since(version: int) -> list[Migration]:
    return [MIGRATIONS[number] for number in range(version, FORMAT)]
