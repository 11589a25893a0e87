"""`htsnet bench`."""

import json

import pytest

from htsnet_jax.cli.main import main


@pytest.mark.usefixtures("unoptimised")
def test_bench_writes_a_row_for_each_measurement(tmp_path, capsys):
    options = ["--config", "tiny", "--footage.max_rows", "48", "--repeats", "1", "--batches", "8"]
    assert main(["bench", *options, "--out", str(tmp_path / "b.json")]) == 0
    rows = json.loads((tmp_path / "b.json").read_text())["rows"]
    assert [row["what"] for row in rows] == [
        "matrix product",
        "train",
        "score, model",
        "score, file to CSV",
    ]
    assert rows[1]["batch"] == 8
    assert "segments/s" in capsys.readouterr().out
