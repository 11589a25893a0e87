"""Progress and messages."""

import logging
import time

from htsnet_jax.messages import progress_bar, progress_lines


def test_long_work_prints_progress_without_a_terminal(caplog):
    caplog.set_level(logging.INFO)
    with progress_lines(0.01), progress_bar("Reading", 4) as update:
        update(completed=1, note="a.mp4")
        deadline = time.monotonic() + 30
        while "a.mp4" not in caplog.text and time.monotonic() < deadline:
            time.sleep(0.01)
    assert "Reading: 25%, a.mp4" in caplog.text
