"""Timing, tables and the plot."""

import time
from pathlib import Path

import matplotlib.pyplot as plt


def race(rounds=5, patience=4.0, **contenders):
    """Each contender's best time and last result. They take turns; one that has used `patience` seconds sits out."""
    times, results = {name: [] for name in contenders}, {}
    for _ in range(rounds):
        for name, run in contenders.items():
            if sum(times[name]) < patience:
                time.sleep(0.15)  # the last contender's threads spin for a moment
                started = time.perf_counter()
                results[name] = run()
                times[name].append(time.perf_counter() - started)
    return {name: min(seconds) for name, seconds in times.items()}, results


def heading(*names):
    row(*names)
    row(*["---"] * len(names))


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def duration(seconds):
    return f"{1000 * seconds:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def times(ratio):
    return f"{ratio:.{2 if ratio < 3 else 1}f}\N{MULTIPLICATION SIGN}"


def draw(linear, rbf):
    figure, panels = plt.subplots(1, 2, figsize=(11, 3.8), layout="constrained")
    titles = ("Linear: against the faster of LinearSVC (hinge) and ReHLine", "RBF: against scikit-learn-intelex")
    for panel, title, ratios in zip(panels, titles, (linear, rbf), strict=True):
        colours = ["#2f55d4" if ratio >= 1 else "#c62f36" for ratio in ratios.values()]
        bars = panel.barh(list(ratios), [ratio - 1 for ratio in ratios.values()], left=1, color=colours)
        panel.bar_label(bars, list(map(times, ratios.values())), padding=3)
        panel.set(xscale="log", xlim=(0.5, 2 * max(ratios.values())), xlabel="times as fast (1 is a tie)")
        panel.set_title(title, fontsize=11)
        panel.xaxis.set_major_formatter("{x:g}")
        panel.axvline(1, color="black", linewidth=1)
        panel.invert_yaxis()
        panel.spines[["top", "right"]].set_visible(False)
    figure.savefig(Path(__file__).parents[1] / "docs/training-speed.png", dpi=110)
