"""Reads what a recorder's path says: when a video began, its camera, and a name for it.

2024-03-05/13/yard/00.14.mp4     2024/03/05/13-00-14.mp4     yard_20240305T130014.mp4
20240305/13/00M14S.mp4           05.03.2024 13.00.14.avi     1709643614.mp4
"""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path, PurePath
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from htsnet_jax.files import absolute
from htsnet_jax.messages import UserError

DATE_ORDERS = ("dmy", "mdy")
NAME_RESOLUTION_S = 1.0
"""Names give whole seconds, so a shorter gap between two files does not show in them."""
FOLLOWS_WITHIN_S = 2.5
"""A file follows another if it starts this close to that one's end."""

_LEVELS = 7
"""A date is looked for in this many of a path's last parts."""
_YEAR_FIRST = re.compile(
    r"(?<![0-9])(?P<year>20[0-9]{2})(?P<gap>[-_./Y])?(?P<month>(?(gap)[01]?|[01])[0-9])"
    r"(?(gap)[-_./M]|/?)(?P<day>(?(gap)[0-3]?|[0-3])[0-9])(?:D|(?(gap)(?![0-9])))"
)
_YEAR_LAST = re.compile(
    r"(?<![0-9])(?P<a>[0-3]?[0-9])(?P<gap>[-_.])(?P<b>[0-3]?[0-9])(?P=gap)(?P<year>20[0-9]{2})"
    r"(?![0-9])"
)
_UNIX = re.compile(r"(?<![0-9a-z])(1[5-9][0-9]{8})([0-9]{3})?(?![0-9a-z])", re.IGNORECASE)
_HOUR = r"(?P<h>[01][0-9]|2[0-3]|[0-9](?=[.:]))"
_OFFSET = r"(?:\+(?:0[0-9]|1[0-4])|-(?:0[2-9]|1[01])):?(?:00|30|45)(?![0-9])"
_HALF = rf"(?:[ _]?(?i:(?P<half>[AP])M)(?![a-z]))?(?:(?: ?(?:UTC|GMT))?(?P<zone>Z\b|{_OFFSET}))?"
_FULL_TIME = re.compile(
    rf"(?<![0-9]){_HOUR}(?P<gap>[-_.:hH]?)(?P<m>[0-5][0-9])(?:(?P=gap)|[mM])(?P<s>[0-5][0-9])"
    rf"(?:[0-9]{{3}})?[sS]?(?![0-9]){_HALF}"
)
_SHORT_TIME = re.compile(rf"[-_ T/]?{_HOUR}[-_.:hH](?P<m>[0-5][0-9])(?![0-9]){_HALF}")
_JOINED_TIME = re.compile(rf"[-_ T]?{_HOUR}(?P<m>[0-5][0-9])(?![0-9])")
_HOUR_AND_REST = re.compile(
    r"(?:^[-_T]?|/)(?P<h>[01][0-9]|2[0-3])[hH]?(?P<camera>(?:/[^/]+)*)/(?P<m>[0-5][0-9])"
    r"(?:[-_.mM]?(?P<s>[0-5][0-9])[sS]?)?(?![0-9])(?=[^/]*$)"
)
_HOUR_ALONE = re.compile(r"(?:^[-_ T]?|/)(?P<h>[01][0-9]|2[0-3])[hH]?(?![0-9])(?=[^/]*$)")
_ABOUT_AN_HOUR_S = (3300, 3900)
_COUNTERS = re.compile(r"[0-9]{4,}|[0-9]{2}(?:[-.:][0-9]{2}){2}|\[[A-Z]\]|_[0-9A-F]{7,}_[0-9A-F]+$")
"""Numbers, end times, Dahua's kind of recording, and Reolink's flags and file size."""
_NUMBERED = re.compile(
    r"[-_. :T]*(?:[0-9]+[-_. :TYMDHS]*)+|(?:day|hour|week|month)[-_ ]?[0-9]+", re.IGNORECASE
)


@dataclass(frozen=True)
class Recording:
    start: datetime | None = None
    """It has no time zone unless the path or the container states one."""
    camera: str = ""
    """The rest of the path. It is the same for the files of one camera."""
    ambiguous: str = ""
    """The date as it is written, if it could be either day first or month first."""


@dataclass(frozen=True)
class TimeOptions:
    """How to read and show a recorder's times. Each is None unless the user has given it."""

    date_order: str | None = None
    timezone: str | None = None
    names_in: str | None = None

    def __post_init__(self) -> None:
        if self.date_order not in (None, *DATE_ORDERS):
            wanted = " or ".join(DATE_ORDERS)
            raise UserError(f"--date-order is {self.date_order}; it must be {wanted}.")
        for option, name in (("--timezone", self.timezone), ("--names-in", self.names_in)):
            try:
                _zone(name)
            except (ZoneInfoNotFoundError, ValueError, OSError):
                raise UserError(
                    f"{option} is {name}; it must be an IANA zone, such as Europe/Berlin or UTC."
                ) from None

    def updated(self, new: "TimeOptions") -> "TimeOptions":
        return replace(self, **{name: given for name, given in vars(new).items() if given})

    def in_zone(self, named: datetime, fold: int = 0) -> datetime:
        """The time in a name. `fold` is 1 in the second of the two hours that have that name."""
        zone = _zone(self.names_in or self.timezone)
        return self.shown(named if named.tzinfo else named.replace(tzinfo=zone, fold=fold))

    def shown(self, moment: datetime) -> datetime:
        zone = _zone(self.timezone or self.names_in)
        return moment.astimezone(zone) if zone and moment.tzinfo else moment


def _zone(name: str | None) -> ZoneInfo | None:
    return None if name is None else ZoneInfo(name)


def is_numbered(folder: str) -> bool:
    """True for a folder that is named as a date, an hour or a number."""
    return bool(_NUMBERED.fullmatch(folder))


def dated_depth(path: PurePath) -> int:
    """How many of the path's last parts it takes to hold its date. 0 if it has none."""
    text = _text(path)
    return text[match.start() :].count("/") + 1 if (match := _last_date(text)) else 0


def recording_at(
    path: PurePath,
    date_order: str | None = None,
    seconds: float | None = None,
    created: datetime | None = None,
    numbered: bool = False,
) -> Recording:
    """`path` has no extension. `created` is the container's time, for a path that gives none.

    A lone number such as 13 counts as an hour only in a video that lasts about an hour. If the
    video is `numbered`, as ZoneMinder's events are, nothing in its path is a time.
    """
    text = _text(path)
    if numbered:
        return Recording(created, _camera(re.sub(r"/[0-9]+(?:/[0-9]+-video)?$", "", text)))
    if match := _last_date(text):
        before, after = text[: match.start()], text[match.end() :]
        found, days = _time_in(after, seconds), _readings(match, date_order)
        if found and len(days) > 1:
            return Recording(ambiguous=match[0])
        if found and days:
            return Recording(datetime.combine(days[0], found[0]), _camera(before + found[1]))
    if unix := _UNIX.search(path.name):
        start = datetime.fromtimestamp(int(unix[1]) + int(unix[2] or 0) / 1000, UTC)
        return Recording(start, _camera(text))
    return Recording(created, _camera(text)) if created else Recording()


def clock_text(start: datetime | None, seconds: float) -> str:
    """ISO 8601, or empty if the time is unknown."""
    if start is None or math.isnan(seconds):
        return ""
    return later(start, round(seconds, 3)).isoformat(timespec="milliseconds")


def later(start: datetime, seconds: float) -> datetime:
    """Unlike a plain sum, it is right when the clocks change in between."""
    if start.tzinfo is None:
        return start + timedelta(seconds=seconds)
    return (start.astimezone(UTC) + timedelta(seconds=seconds)).astimezone(start.tzinfo)


def timestamp(moment: datetime) -> float:
    """Seconds on the recorder's own clock, whatever this machine's time zone is."""
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _text(path: PurePath) -> str:
    return "/".join(path.parts[-_LEVELS:])


def _last_date(text: str) -> re.Match[str] | None:
    found = [*_YEAR_FIRST.finditer(text), *_YEAR_LAST.finditer(text)]
    # The digits after a date without gaps must be a time, or the whole is some other number.
    found = [m for m in found if len(_digits_at(text, m.end())) in (0, 2, 4, 6, 9)]
    if not (valid := [match for match in found if _readings(match, None)]):
        return None
    # Of a start and an end in one name, the start counts.
    return min(valid, key=lambda match: (text.count("/", match.end()), match.start()))


def _digits_at(text: str, position: int) -> str:
    return re.split(r"[^0-9]", text[position:])[0]


def _readings(match: re.Match[str], order: str | None) -> list[date]:
    if match.re is _YEAR_FIRST:
        pairs = [(match["month"], match["day"])]
    else:
        ways = {"dmy": (match["b"], match["a"]), "mdy": (match["a"], match["b"])}
        pairs = [ways[order]] if order else list(ways.values())
    days = set()
    for month, day in pairs:
        with suppress(ValueError):
            days.add(date(int(match["year"]), int(month), int(day)))
    return sorted(days)


def _time_in(text: str, seconds: float | None) -> tuple[time, str] | None:
    """The time of day in what follows a date, and the text without it."""
    hourly = seconds is not None and _ABOUT_AN_HOUR_S[0] < seconds < _ABOUT_AN_HOUR_S[1]
    name = text.rfind("/") + 1
    full = _FULL_TIME.search(text, name)
    # In a folder for a day, six digits that begin with 0000 may be the number of a file.
    counts = full and name and not full["gap"] and full[0].startswith("0000")
    match = (
        (None if counts else full)
        or _HOUR_AND_REST.search(text)
        or _SHORT_TIME.match(text, name)
        or _JOINED_TIME.match(text)
        or (_HOUR_ALONE.search(text) if hourly else None)
    )
    if not match:
        return None
    parts = match.groupdict()
    hour, minute, second = (int(parts.get(name) or 0) for name in "hms")
    if parts.get("half") and hour <= 12:
        hour = hour % 12 + 12 * (parts["half"].upper() == "P")
    rest = text[: match.start()] + (parts.get("camera") or "") + text[match.end() :]
    if match is full:
        rest = rest.replace(f"/{hour:02}/", "/")
    zone = parts.get("zone") or ""
    # In 13-00-14-0500 or 130014-0500, the last part is more likely a counter.
    if zone.startswith("-") and ":" not in zone and parts.get("gap") not in (".", ":"):
        zone = zone if text[: match.start()].endswith("T") else ""
    return time.fromisoformat(f"{hour:02}:{minute:02}:{second:02}{zone}"), rest


def _camera(text: str) -> str:
    """Removes the counters, and the dates and hours that the folders above repeat."""
    while match := _last_date(text):
        text = text[: match.start()] + re.sub(r"^[-_/T]?[0-2][0-9](?=/)", "", text[match.end() :])
    return re.sub(r"/+", "/", _COUNTERS.sub("", text)).strip("/")


def clean_name(name: str) -> str:
    """Normalises a name's Unicode form, since macOS and label files store accents differently."""
    return unicodedata.normalize("NFC", name.encode(errors="replace").decode()).strip()


def without_extension(path: Path, name: str) -> Path:
    """The absolute path of a video, ending in its name."""
    return absolute(path).parent / name.rpartition("/")[2]


def distinct_names(videos: Sequence[tuple[Path, str, int]]) -> list[str]:
    """Each video comes with its file's name, and with how many folders deep it was found.

    A video under a dated folder always gets its path, since tomorrow's files will have its name.
    """
    paths = [without_extension(path, name) for path, name, _ in videos]
    dated = [dated_depth(path) for path in paths]
    found = [depth + 1 for _, _, depth in videos]
    lengths = [max(own, depth) if own > 1 else 1 for own, depth in zip(dated, found, strict=True)]
    twins = Counter(str(path).casefold() for path in paths)
    while True:
        names = list(map(_last_parts, paths, lengths))
        counts = Counter(name.casefold() for name in names)
        clashing = [
            i
            for i, (name, path) in enumerate(zip(names, paths, strict=True))
            if counts[name.casefold()] > twins[str(path).casefold()]
            and lengths[i] < len(path.parts)
        ]
        if not clashing:
            return names
        for i in clashing:
            lengths[i] = max(lengths[i] + 1, found[i])


def free_name(path: Path, name: str, taken: Container[str]) -> str:
    """A longer name for a video whose own is taken. `taken` is in lower case."""
    whole = without_extension(path, name)
    longer = [_last_parts(whole, n) for n in range(name.count("/") + 2, len(whole.parts))]
    numbered = (f"{name} ({number})" for number in range(2, 2**31))
    return next(new for names in (longer, numbered) for new in names if new.casefold() not in taken)


def _last_parts(path: Path, count: int) -> str:
    return clean_name("/".join(path.parts[1:][-count:]))
