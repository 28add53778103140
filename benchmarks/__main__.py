"""python -m benchmarks [NAME ...] prints Markdown tables. With no name, it runs them all and redraws the plot."""

import os
import sys
import warnings

from benchmarks import footprint, quality, serving, soak, training
from benchmarks.measure import draw

BENCHMARKS = {
    "linear": training.linear,
    "rbf": training.rbf,
    "tuning": quality.tuning,
    "probabilities": quality.probabilities,
    "growth": footprint.growth,
    "reading": footprint.reading,
    "scoring": serving.scoring,
    "serving": serving.serving,
    "busy": serving.busy,
    "reactions": serving.reactions,
    "soak": soak.soak,
}

if __name__ == "__main__":
    names = sys.argv[1:] or list(BENCHMARKS)
    if not set(names) <= set(BENCHMARKS):
        sys.exit(f"The benchmarks are: {', '.join(BENCHMARKS)}")
    if "SVM_DATASETS" not in os.environ and {"linear", "rbf", "tuning", "probabilities", "growth"} & set(names):
        sys.exit("Set SVM_DATASETS to the folder of public data sets.")
    warnings.simplefilter("ignore")  # peers warn that they did not converge; their objectives show it
    ratios = {}
    for name in names:
        print(f"\n## {name}\n", flush=True)
        ratios[name] = BENCHMARKS[name]()
    if {"linear", "rbf"} <= set(names):
        draw(ratios["linear"], ratios["rbf"])
