import csv
import io
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from htsnet_jax import UserError
from htsnet_jax.csv_files import escape, read_csv_rows, unescape, write_csv
from htsnet_jax.datasets.labels.read import read_labels
from htsnet_jax.video.sources import Source

HEADER = "video,start_frame,end_frame\n"
TIMES = np.arange(1000) / 10


def anomalous(folder, text, names=("a",), category=None, subset=False):
    """Each video's anomalous frame numbers."""
    (folder / "labels.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    sources = [Source(name, Path(name), category) for name in names]
    matched = read_labels(folder / "labels.csv").match(sources, subset)
    return {n: (np.flatnonzero(matched[n].per_frame(n, TIMES)) + 1).tolist() for n in names}


@given(
    ranges=st.lists(
        st.tuples(st.sampled_from(["a", "b 1.5", "é;,"]), st.integers(1, 900), st.integers(0, 99))
    ),
    order=st.permutations(range(4)),
    delimiter=st.sampled_from(",;\t"),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    top=st.sampled_from(["", "\ufeff", "Ground truth, March\n\n", "sep=;\n"]),
    spell=st.sampled_from([str, str.upper, lambda name: name.replace("_", " ").title()]),
    suffix=st.sampled_from(["", ".mp4", ".AVI"]),
)
def test_any_way_of_saving_gives_the_same_frames(
    tmp_path_factory, ranges, order, delimiter, newline, top, spell, suffix
):
    rows = [[*map(spell, ("video", "start_frame", "end_frame", "notes"))]]
    expected = {name: set() for name in ("a", "b 1.5", "é;,")}
    for name, start, more in ranges:
        rows += [[name + suffix, start, start + more, "seen"], [""] * 4]
        expected[name] |= set(range(start, start + more + 1))
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator=newline)
    writer.writerows([row[i] for i in order] for row in rows)
    found = anomalous(tmp_path_factory.getbasetemp(), top + text.getvalue(), tuple(expected))
    assert found == {name: sorted(frames) for name, frames in expected.items()}


@given(st.integers(0, 900), st.integers(0, 99), st.sampled_from(["s", "comma", "mm:ss", "h:mm:ss"]))
def test_times_give_the_frames_on_screen_then(tmp_path_factory, first, more, form):
    def spell(tenths):
        clock = f"{tenths // 600:02}:{tenths % 600 / 10:04.1f}"
        seconds = f"{tenths / 10}"
        forms = {"s": seconds, "comma": seconds.replace(".", ","), "mm:ss": clock}
        return forms.get(form, f"0:{clock}")

    text = f"video;start_s;end_s\na;{spell(first)};{spell(first + more)}\n"
    found = anomalous(tmp_path_factory.getbasetemp(), text)
    assert found["a"] == list(range(first + 1, first + more + 2))


@given(st.text(st.sampled_from('a1,;.:-"\n \x00'), max_size=30))
def test_any_row_is_read_or_refused_with_a_message(tmp_path_factory, row):
    try:
        found = anomalous(tmp_path_factory.getbasetemp(), HEADER + row)
    except UserError as error:
        assert "labels.csv" in str(error)
    else:
        assert not found["a"] or "1" in row


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "a,1,2\n\na,9,3", "line 4: the range ends before it starts"),
        (HEADER + "a,1001,1002", "line 2: the range starts past the end"),
        (HEADER + "a,1,2000", "line 2: .* far past the end"),
        (HEADER + "a,0,5", "line 2: frames count from 1"),
        (HEADER + "a,1.000,1.200", "line 2: start_frame is '1.000'"),
        (HEADER + "a,5,", "line 2: end_frame is ''"),
        (HEADER + "a,1,2,3", "line 2 has more cells"),
        (HEADER + "a,1,2\nb,1,2", "line 3 names 'b'"),
        (HEADER + ",1,2", "line 2: video is ''"),
        ("video,start_s,end_s\na,1:75,2:00", "line 2: start_s is '1:75'"),
        ("video,start,end\na,1,2", "has no header line"),
        ("", "has no header line"),
        (HEADER.encode("utf-16"), "not UTF-8"),
    ],
)
def test_mistakes_are_named_with_their_line(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        anomalous(tmp_path, text)


def test_a_range_that_ends_just_past_its_video_is_clipped(tmp_path, caplog):
    assert anomalous(tmp_path, HEADER + "a,999,1002") == {"a": [999, 1000]}
    assert "clipped" in caplog.text


def test_subset_allows_absent_videos_but_not_all_of_them(tmp_path):
    assert anomalous(tmp_path, HEADER + "a,1,2\nb,1,2", subset=True) == {"a": [1, 2]}
    with pytest.raises(UserError, match="names none of the videos"):
        anomalous(tmp_path, HEADER + "b,1,2", subset=True)


def test_class_folders_and_ranges_must_agree(tmp_path):
    with pytest.raises(UserError, match="gives it no range"):
        anomalous(tmp_path, HEADER, category="fight")
    with pytest.raises(UserError, match="which is normal"):
        anomalous(tmp_path, HEADER + "a,1,2", category="normal")


def test_a_huge_label_file_is_refused(tmp_path):
    with (tmp_path / "labels.csv").open("wb") as file:
        file.truncate(50_000_001)
    with pytest.raises(UserError, match="over 50 MB"):
        read_labels(tmp_path / "labels.csv")


@given(st.text(st.sampled_from("=+-@';,\"a\t"), min_size=1, max_size=6))
def test_names_are_never_formulas_and_come_back_whole(tmp_path_factory, name):
    assert escape(name)[0] not in "=+-@\t"
    assert unescape(escape(name)) == name
    path = tmp_path_factory.getbasetemp() / "names.csv"
    write_csv(path, ("video", "n"), [(name + "x", 1)])
    assert [row.cells["video"] for row in read_csv_rows(path, ("video",))] == [name + "x"]
