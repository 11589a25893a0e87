"""`htsnet info`: says in words what a run is."""

from collections.abc import Iterator
from typing import Any

from htsnet_jax.checks import PathArgument, checked
from htsnet_jax.config import Footage
from htsnet_jax.results.metrics import MEANINGS
from htsnet_jax.runs.folder import RunFolder


@checked
def info(run: PathArgument) -> dict[str, str]:
    """A line for each topic: the run's footage, input, threshold, dates, versions and metrics."""
    return {topic: text for topic, text in _topics(RunFolder.settings_of(run)) if text}


def _topics(run: RunFolder) -> Iterator[tuple[str, str]]:
    about, (seconds, device), metrics = run.about(), run.training_time(), run.metrics()
    state = "finished" if run.finished else "not finished; the same `htsnet train` resumes it"
    yield "Run", f"{run.name}, {state}"
    yield "Footage", _footage(about) or f"{len(run.trained_on.videos)} videos"
    yield "Data", run.tested_on.data or "the built-in generated scene"
    yield "Classes", ", ".join(run.trained_on.classes) or "none; it learnt from normal footage"
    yield from _input(run)
    if run.finished:
        yield "Threshold", _threshold(run)
    if device:
        ending = f", ending {about['finished'].replace('T', ' ')}" if about else ""
        yield "Training", f"{seconds:,.0f} s on {device}{ending}"
    known = about.get("versions") or metrics.get("test", {}).get("versions", {})
    yield "Versions", ", ".join([f"format {run.format}", *(f"{k} {v}" for k, v in known.items())])
    for part, values in metrics.items():
        shown = (f"{name} {values[name]:.4f}" for name in MEANINGS if values.get(name) is not None)
        yield f"On its {part} videos", ", ".join(shown)


def _footage(about: dict[str, Any]) -> str:
    if not (hours := about.get("normal_hours")):
        return ""
    length = f"{hours:.1f} hours" if hours >= 1 else f"{60 * hours:.1f} minutes"
    text = f"{length} of normal video"
    if days := " to ".join(dict.fromkeys(about["recorded"])):
        text += f" from {days}"
    if parent := about.get("from"):
        text += f", added to {parent['name']}"
        if earlier := _footage(parent):
            text += f" ({earlier})"
    return text


def _input(run: RunFolder) -> Iterator[tuple[str, str]]:
    spec, footage = run.spec, run.config.footage
    if spec.is_video:
        kind, (rows, columns) = "colour" if spec.rgb or spec.colour else "grey", spec.size
        rate = f"{1 / footage.gap_s:g} frames a second"
        yield "Input", f"{kind} video, scaled to {columns}x{rows} and sampled at {rate}"
        if footage.crop != Footage().crop:
            yield "Part in use", str(list(footage.crop))
        yield "Ignored", ", ".join(str(list(box)) for box in footage.ignore)
    else:
        yield "Input", f"features of width {spec.feature_dim}; crops: {spec.crops}"
    if spec.has_heat_map:
        yield "Cues", " and ".join(dict.fromkeys(c.event_name for c in run.detector.cues))
    if spec.colour:
        yield "Patches", str(run.config.patches.backbone)
    yield "Backbone", run.config.encoder.backbone or ""
    if run.trained_on.encoder:
        yield "Encoder", "its user's own, which only Python can supply"


def _threshold(run: RunFolder) -> str:
    method = run.threshold_file.method()
    if rate := method.get("false_alarms_per_hour") or method.get("false_events_per_hour"):
        how = "calibrated" if "videos" in method else "set"
        basis = f"{how} for {rate:g} false events an hour, on {method['hours']:.1f} hours of video"
    else:
        basis = "set from little footage, to miss little; `htsnet calibrate` sets a rate"
    return f"{run.threshold():.4f}, {basis}"
