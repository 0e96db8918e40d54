"""Plot speed.png from the first table of docs/speed.md: python docs/images/draw_speed.py

The table's first five columns are: workload, nearkin's seconds, fastest peer, the peer's seconds, speedup.
"""

from itertools import dropwhile, takewhile
from pathlib import Path

import matplotlib.pyplot as plt

HEADER_LINE_COUNT = 2
BAR_HEIGHT_INCHES = 0.36

lines = Path(__file__).parent.with_name("speed.md").read_text("utf-8").splitlines()
table_lines = takewhile(lambda line: line.startswith("|"), dropwhile(lambda line: not line.startswith("|"), lines))
rows = [line.strip("| ").split(" | ") for line in table_lines][HEADER_LINE_COUNT:]

figure, axes = plt.subplots(figsize=(9, 0.7 + BAR_HEIGHT_INCHES * len(rows)), layout="constrained")
for position, (_, seconds, peer_name, peer_seconds, speedup_text, *_) in enumerate(rows):
    speedup = float(speedup_text.rstrip("×"))
    axes.barh(position, speedup, 0.66, color="#2563b8")
    axes.annotate(f" {speedup_text}", (speedup, position), va="center", weight="bold")
    timings = f"{seconds} s; {peer_name} {peer_seconds} s"
    axes.annotate(timings, (speedup, position), (46, 0), textcoords="offset points", va="center", color="#555", size=9)
axes.axvline(1, color="#c9704f", linewidth=1)
axes.set_yticks(range(len(rows)), [row[0] for row in rows])
axes.set(xlabel="Speedup over the fastest exact peer: build plus search, 2 cores", xmargin=0.42)
axes.invert_yaxis()
axes.tick_params(axis="y", length=0)
axes.spines[["top", "right", "left"]].set_visible(False)
figure.savefig(Path(__file__).with_name("speed.png"), dpi=100)
