"""Measures what `htsnet watch` needs for a stream: its processor time, and its memory over time.

python benchmarks/watch_load.py RUN VIDEO [REPEATS]

The video is piped in as fast as it is read, as MPEG-TS and without encoding it again. It runs on
Linux only.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import av


def main(run: str, video: str, repeats: str = "1") -> None:
    command = [sys.executable, "-m", "htsnet_jax", "watch", "--run", run, "-"]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
    proc, offset, first = Path(f"/proc/{process.pid}"), 0, None
    with av.open(process.stdin, "w", "mpegts") as pipe, av.open(video) as file:
        source = file.streams.video[0]
        stream = pipe.add_stream_from_template(source)
        for repeat in range(1, int(repeats) + 1):
            file.seek(0)
            for packet in (packet for packet in file.demux(source) if packet.size):
                packet.pts, packet.dts = packet.pts + offset, packet.dts + offset
                packet.stream = stream
                pipe.mux(packet)
            offset += source.duration
            ticks = sum(map(int, (proc / "stat").read_text().split()[13:15]))
            now = float(offset * source.time_base), ticks / os.sysconf("SC_CLK_TCK")
            memory = int(re.search(r"VmRSS:\s*([0-9]+)", (proc / "status").read_text())[1]) / 1024
            # The first pass includes starting and compiling.
            first = first or now
            load = f", {(now[1] - first[1]) / (now[0] - first[0]):.3f} cores" if repeat > 1 else ""
            print(f"{now[0] / 60:.0f} minutes: {memory:.0f} MiB{load}", flush=True)
    process.stdin.close()
    process.wait()


if __name__ == "__main__":
    main(*sys.argv[1:])
