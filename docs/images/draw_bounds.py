"""Plot bounds.png, which shows how lower bounds prune a search: python docs/images/draw_bounds.py"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.patches import Circle

K = 5
QUANTIZATION_STEP = 0.25
QUERY = np.array([0.55, 0.3])
CANDIDATE_COLOR = "#1f6fb2"
PRUNED_COLOR = "#c9704f"

points = np.random.default_rng(4).normal(size=(260, 2)) * [1.6, 0.62]
distances = np.linalg.norm(points - QUERY, axis=1)
radius = np.sort(distances)[K - 1]
quantized_points = np.round(points / QUANTIZATION_STEP) * QUANTIZATION_STEP
quantized_radius = radius + QUANTIZATION_STEP / np.sqrt(2)
stage_masks = {
    "1. Bound from the leading principal axis": abs(points[:, 0] - QUERY[0]) <= radius,
    "2. Bound from quantized codes": np.linalg.norm(quantized_points - QUERY, axis=1) <= quantized_radius,
    f"3. Exact distances of the candidates, k = {K}": distances <= radius,
}

figure, axes_row = plt.subplots(1, 3, figsize=(12, 3.7), layout="constrained")
is_candidate = np.ones(len(points), bool)
for axes, (title, passes_stage) in zip(axes_row, stage_masks.items(), strict=True):
    axes.scatter(*points[~is_candidate].T, s=12, color="#e3e3e3")
    pruned_points = points[is_candidate & ~passes_stage]
    axes.scatter(*pruned_points.T, s=20, color=PRUNED_COLOR, marker="x", linewidths=1, label="pruned")
    is_candidate &= passes_stage
    axes.scatter(*points[is_candidate].T, s=20, color=CANDIDATE_COLOR, label=f"{is_candidate.sum()} remain")
    axes.scatter(*QUERY, s=110, color="black", marker="*", label="query")
    axes.add_patch(Circle(QUERY, radius, fill=False, color="black", linewidth=1))
    axes.set(title=title, xlim=(-0.3, 1.7), ylim=(-0.5, 1.15), xticks=[], yticks=[], aspect="equal")
    axes.legend(loc="upper right", fontsize=9, framealpha=1)

projection_axes, quantization_axes, _ = axes_row
projection_axes.axvspan(QUERY[0] - radius, QUERY[0] + radius, color=CANDIDATE_COLOR, alpha=0.08)
quantization_axes.add_patch(Circle(QUERY, quantized_radius, color=CANDIDATE_COLOR, alpha=0.08))
quantization_axes.set_xticks(np.arange(-0.25, 1.7, QUANTIZATION_STEP), [])
quantization_axes.set_yticks(np.arange(-0.5, 1.15, QUANTIZATION_STEP), [])
quantization_axes.grid(linewidth=0.4, color="#dddddd")
quantization_axes.tick_params(length=0)
quantization_axes.set_axisbelow(True)
figure.savefig(Path(__file__).with_name("bounds.png"), dpi=90)
