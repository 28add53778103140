"""python -m benchmarks [NAME ...] prints Markdown tables. With no name, it runs them all."""

import os
import sys
import warnings

from benchmarks import (
    blends,
    defaults,
    everyday,
    files,
    footprint,
    forecasts,
    glass_boxes,
    isolation,
    labels,
    large,
    outliers,
    quality,
    quantities,
    retraining,
    serving,
    soak,
    tasks,
    training,
    trees,
    waste,
    watching,
    wide,
)

BENCHMARKS = {
    "linear": training.linear,
    "rbf": training.rbf,
    "everyday": everyday.everyday,
    "automl": everyday.automl,
    "trees": trees.trees,
    "grid": trees.grid,
    "shapes": blends.shapes,
    "long": blends.long,
    "extremes": trees.extremes,
    "budget": trees.budget,
    "regression": tasks.regression,
    "anomaly": tasks.anomaly,
    "competitions": forecasts.competitions,
    "real_series": forecasts.real_series,
    "many_series": forecasts.many_series,
    "additive": glass_boxes.additive,
    "constraints": glass_boxes.constraints,
    "additive_serving": glass_boxes.additive_serving,
    "totals": quantities.totals,
    "quantiles": quantities.quantiles,
    "false_alarms": outliers.false_alarms,
    "outliers": outliers.outliers,
    "rare": tasks.rare,
    "chance": tasks.chance,
    "sure": labels.sure,
    "off_topic": labels.off_topic,
    "emotions": labels.emotions,
    "many_labels": labels.many_labels,
    "wrong_labels": labels.wrong_labels,
    "picks": labels.picks,
    "text": wide.text,
    "two_texts": wide.two_texts,
    "embedding": wide.embedding,
    "wide": wide.wide,
    "probabilities": quality.probabilities,
    "growth": footprint.growth,
    "memory": waste.memory,
    "short_budgets": waste.short_budgets,
    "model_size": waste.model_size,
    "idle": waste.idle,
    "streaming": large.streaming,
    "spark": large.spark,
    "workers": large.workers,
    "reading": files.reading,
    "scoring": files.scoring,
    "serving": serving.serving,
    "guard": defaults.guard,
    "release": serving.against_release,
    "protocol": serving.protocol,
    "models": serving.other_models,
    "blends": blends.serving,
    "features": blends.features,
    "loaded": serving.loaded,
    "busy": serving.busy,
    "reactions": serving.reactions,
    "isolation": isolation.isolation,
    "drift": watching.drift,
    "life": watching.life,
    "broken": retraining.broken,
    "sound": retraining.sound,
    "shared": serving.shared,
    "soak": soak.soak,
}

if __name__ == "__main__":
    names = sys.argv[1:] or list(BENCHMARKS)
    if not set(names) <= set(BENCHMARKS):
        sys.exit(f"The benchmarks are: {', '.join(BENCHMARKS)}")
    if "SVM_DATASETS" not in os.environ:
        sys.exit("Set SVM_DATASETS to the folder of public data sets.")
    warnings.simplefilter("ignore")  # peers warn that they did not converge; their objectives show it
    for name in names:
        print(f"\n## {name}\n", flush=True)
        BENCHMARKS[name]()
