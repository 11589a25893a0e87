"""Brings what earlier releases stored up to today's format, in memory, each time it is opened.

To add or remove a setting, or to change run.json, edit the last Migration below. If its format has
been released, add a new one. A run that lacks a setting is refused, so tests/test_formats.py fails
until the migration is there.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from htsnet_jax.files import read_json
from htsnet_jax.messages import UserError

Values = dict[str, Any]


@dataclass(frozen=True)
class Migration:
    """The changes from one format to the next."""

    added: Values = field(default_factory=dict)
    """Each new setting, with the value that earlier runs were in effect made with."""
    removed: Values = field(default_factory=dict)
    """Each removed setting, with its former default."""
    record: Callable[[Values, Values], Values] = lambda record, _settings: record
    """Upgrades the content of run.json, given the run's settings."""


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
        record=lambda record, _: _name_the_input(record) | {"encoder": None},
    ),
    2: Migration(
        added={
            "training.relit": 0.0,
            "training.shaded": 0.0,
            "training.snow": 0.0,
            "patches.backbone": None,
            "appearance.learned": True,
            "appearance.lowest_centre": 0.0,
            "alarm.while_frozen": True,
            # It brings an unfinished run's centres closest to those of that format's rule.
            "alarm.trust_s": 15.0,
        },
        removed={"fps_for_files": True, "encoder.exceptions": 0, "appearance.added": 0},
        record=lambda record, settings: record | {"own_clocks": not settings["fps_for_files"]},
    ),
}
"""By the format that each one upgrades."""

FORMAT = max(MIGRATIONS) + 1
"""The format in which run, table and result folders are written."""

FIRST_WITH_HASHES = 2
RUN_RECORD, RUN_CONFIG = "run.json", "config.yaml"

FORMAT_2_CUES = "motion", "appearance"
"""The columns of a stored video's evidence, before they had names."""
FORMAT_2_ABLATIONS = {0: (), 1: ("novelty",), 2: ("appearance", "motion")}
"""The cue that each of a stored trial's ablations lacks, by their number."""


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
        settings = migration.added | settings
        record = migration.record(record, settings)
        settings = {name: v for name, v in settings.items() if name not in migration.removed}
    return record, settings


def upgrade_file(path: Path, settings: Values) -> Values:
    """The settings in a --config file, which may be a stored run's own or a copy of one."""
    if path.name == RUN_CONFIG and path.with_name(RUN_RECORD).is_file():
        record = read_json(path.with_name(RUN_RECORD))
        return upgrade_run(format_of(path.parent, record), record, settings)[1]
    unused = [item for migration in _since(1) for item in migration.removed.items()]
    return {name: value for name, value in settings.items() if (name, value) not in unused}


def added_since(version: int) -> Values:
    """The settings that a format lacked, with the values that its runs were made with."""
    return {name: v for migration in _since(version) for name, v in migration.added.items()}


def upgrade_variables(variables: Values) -> Values:
    """Up to format 2, a model had one memory, which was not under its cue's name."""
    for cue, entry in (("appearance", "stills"), ("novelty", "prototypes")):
        if entry in variables.get("memory", {}):
            return variables | {"memory": {cue: variables["memory"]}}
    return variables


def upgrade_past(stored: Values) -> Values:
    """In format 2, a result folder kept the appearance cue's past under these three names."""
    if "thumbnails" not in stored:
        return stored
    thumbnails, valid, logits = (stored[name] for name in ("thumbnails", "valid", "logits"))
    lasting = {"change/change": logits, "change/valid": valid[-len(logits) :]}
    return {"thumbnail/thumbnail": thumbnails, "thumbnail/valid": valid} | lasting


def _since(version: int) -> list[Migration]:
    return [MIGRATIONS[number] for number in range(version, FORMAT)]
