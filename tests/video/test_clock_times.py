"""What a recorder's paths say: clock times, cameras, names, and that dates are no classes."""

from datetime import datetime, timedelta
from pathlib import PurePath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from htsnet_jax import UserError
from htsnet_jax.datasets.layout import find_dataset
from htsnet_jax.video.clock import LiveClock
from htsnet_jax.video.recorder import recording_at
from htsnet_jax.video.sources import find_inputs
from tests.helpers import tree

FORMS = [
    "%Y-%m-%d/%H/CAM/%M.%S",
    "CAM/%Y%m%d/%H/%MM%SS",
    "CAM/%Y%m%d%H/%MM%SS_1",
    "CAM/%YY%mM%dD%HH/%MM%SS",
    "CAM/%Y/%m/%d/%H-%M-%S",
    "CAM/%Y-%m-%d/001/dav/%H/%H.%M.%S-23.59.59[R][0@0][0]",
    "CAM/%Y-%m-%d/%H/%Y-%m-%d_%H-%M-%S",
    "CAM_%Y%m%d%H%M%S",
    "CAM_%Y%m%d%H%M%S_20991231235959",
    "%Y%m%dT%H%M%S_CAM",
    "VID_%Y%m%d_%H%M%S123 CAM",
    "CAM %Y-%m-%d %H:%M:%S",
    "CAM %Y-%m-%d at %I.%M.%S %p",
    "CAM/%d.%m.%Y %H.%M.%S",
]
MOMENTS = st.datetimes(datetime(2005, 1, 1), datetime(2098, 1, 1)).map(
    lambda moment: moment.replace(microsecond=0)
)


@pytest.mark.parametrize("form", FORMS)
@given(MOMENTS)
def test_a_recorder_s_path_gives_its_time_and_its_camera(form, moment):
    def read(when, camera):
        return recording_at(
            PurePath("/mnt/disk2", when.strftime(form.replace("CAM", camera))), "dmy"
        )

    own = read(moment, "ch01")
    assert own.start == moment
    assert own.camera == read(moment + timedelta(hours=25, seconds=61), "ch01").camera
    assert own.camera != read(moment, "ch02").camera


@pytest.mark.parametrize(
    ("path", "seconds", "expected"),
    [
        ("1709643614", None, "2024-03-05T13:00:14+00:00"),
        ("2024-03-05T13-00-14Z", None, "2024-03-05T13:00:14+00:00"),
        ("13-03-2024 13.00.14", None, "2024-03-13T13:00:14"),
        ("2024-03-05/13-30", None, "2024-03-05T13:30:00"),
        ("2024-03-05/13", 3600, "2024-03-05T13:00:00"),
        ("2024-03-05/13", 60, None),
        ("2024-03-05/000012", None, None),
        ("2024-03-05/monday", None, None),
        ("2024-02-31 13.00.14", None, None),
        ("clip_2024030512345678", None, None),
        ("Test001", None, None),
    ],
)
def test_nothing_is_guessed(path, seconds, expected):
    start = recording_at(PurePath(path), seconds=seconds).start
    assert (start and start.isoformat()) == expected


def test_a_date_with_two_readings_needs_the_order():
    path = PurePath("05-03-2024/13.00.14")
    assert (recording_at(path).start, recording_at(path).ambiguous) == (None, "05-03-2024")
    assert [recording_at(path, order).start.month for order in ("dmy", "mdy")] == [3, 5]


def test_a_name_does_not_change_when_more_files_arrive(tmp_path):
    def names(*inputs):
        return [source.name for source in find_inputs(inputs, None)]

    tree(tmp_path, "2024-03-05/13/yard/00.04.mp4")
    assert names(tmp_path) == names(tmp_path / "2024-03-05/13") == ["2024-03-05/13/yard/00.04"]
    tree(tmp_path, "2024-03-05/14/yard/00.04.mp4", "x/a.mp4", "y/z/a.mp4", "y/b.mp4")
    hours = [f"2024-03-05/{hour}/yard/00.04" for hour in (13, 14)]
    assert names(tmp_path) == [*hours, "x/a", "b", "y/z/a"]


@pytest.mark.parametrize(
    "folders",
    [
        ("2024-03-05/13", "2024-03-05/14"),
        ("01", "02"),
        ("yard/2024/1", "yard/2024/2"),
        ("normal/a", "normal/b"),
    ],
)
def test_a_recorder_s_folders_are_normal_footage(tmp_path, folders):
    dataset = find_dataset(tree(tmp_path, *(f"train/{folder}/a.mp4" for folder in folders)))
    assert [(s.name, s.category) for s in dataset.train] == [(f"{f}/a", "normal") for f in folders]


@pytest.mark.parametrize("folders", [("normal", "2024-03-05"), ("0", "1"), ("yard", "gate")])
def test_a_layout_with_two_readings_gets_both(tmp_path, folders):
    with pytest.raises(UserError, match=r"If all of it is normal.*If the folders are classes"):
        find_dataset(tree(tmp_path, *(f"train/{folder}/a.mp4" for folder in folders)))


@pytest.mark.parametrize(
    ("stamps", "last"),
    [
        ([5.0, 5.1, 5.2, 9.2], 4.2),
        ([5.0, 5.1, 5.2, 0.0, 0.1], 0.4),
        ([5.0, 5.1, 5.2, 5.2, 5.2, 5.5], 0.5),
        ([5.0, 5.1, 5.2, None, 5.4], 0.4),
    ],
)
def test_a_stream_s_clock_runs_on_through_jumps_and_bursts(stamps, last):
    times = list(map(LiveClock().push, stamps))
    assert times == sorted(set(times))
    assert (times[0], times[-1]) == pytest.approx((0, last))
