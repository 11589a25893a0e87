import pytest

from htsnet_jax import UserError
from htsnet_jax.datasets.layout import find_dataset
from htsnet_jax.video.sources import find_inputs
from tests.helpers import tree


def test_names_order_classes_and_clutter(tmp_path):
    tree(
        tmp_path,
        *("train/Normal/c10.MP4", "train/Normal/c2/1.JPG", "train/Normal/c2/Thumbs.db"),
        *("train/Fight/v1.2 cafe\u0301.mkv", "train/Fight/._x.mp4", "train/.DS_Store"),
        *("test/t.avi", "test/t.jpg", "test/notes.txt", "labels.csv"),
    )
    dataset = find_dataset(tmp_path)
    assert [(s.name, s.category) for s in dataset.train + dataset.test] == [
        ("v1.2 caf\u00e9", "Fight"),
        ("c2", "normal"),
        ("c10", "normal"),
        ("t", None),
    ]
    assert dataset.labels == tmp_path / "labels.csv"


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["train/fight/a.mp4"], "but no normal/"),
        (["train/normal/a.mp4", "train/b.mp4"], "holds both b.mp4 and normal"),
        (["train/a.mp4", "train/a.avi"], "both called 'a'"),
        (["train/normal/a.mp4", "train/fight/notes.md"], "holds no video"),
        (["train/1.png"], "holds frames"),
        (["a.mp4"], "has no train/"),
    ],
)
def test_layouts_that_would_need_a_guess_are_refused(tmp_path, names, message):
    with pytest.raises(UserError, match=message):
        find_dataset(tree(tmp_path, *names))


def test_inputs_are_found_at_any_depth_and_once(tmp_path):
    tree(tmp_path, "day/a.mp4", "day/night/b/1.png")
    found = find_inputs([tmp_path / "day", tmp_path / "day/a.mp4"], 10)
    assert [source.name for source in found] == ["a", "b"]


def test_two_inputs_that_differ_only_in_their_extension_are_refused(tmp_path):
    with pytest.raises(UserError, match="both called"):
        find_inputs([tree(tmp_path, "x/a.mp4", "x/a.avi")], None)


def test_a_file_of_unknown_extension_is_not_passed_over_in_silence(tmp_path, caplog):
    found = find_inputs([tree(tmp_path, "a.dav", "b.xyz", "a.srt")], None)
    assert [source.name for source in found] == ["a"]
    assert "1 files, such as b.xyz" in caplog.text
