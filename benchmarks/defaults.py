"""What a request with only a file and its target gives on ordinary tables, and how the guard treats their retrains."""

import pandas as pd

from benchmarks.measure import heading, row
from svm_service.errors import ServiceError
from svm_service.scoring.guard import signs_of_breakage
from tests import datasets
from tests.tabular import fit

OTHER_TARGETS = {
    "tables/Telco-Customer-Churn.csv": "Churn", "tables/penguins.csv": "species",
    "tables/kaggle_breast_cancer_data.csv": "diagnosis", "shapes/Hitters.csv.gz": "Salary",
    "shapes/Sacramento.csv.gz": "price", "shapes/scat.csv.gz": "Species", "shapes/Chicago.csv.gz": "ridership",
    "iris/kaggle_Iris.csv": "Species",
}  # fmt: skip


def tables():
    anchors = pd.read_csv(datasets.path("everyday/anchors.tsv"), sep="\t")
    targets = dict(zip("everyday/" + anchors["file"], anchors["target"], strict=True)) | OTHER_TARGETS
    for file, target in targets.items():
        frame = pd.read_csv(datasets.path(file), low_memory=False)
        yield file.split("/")[1].split(".")[0], frame.iloc[:: 1 + len(frame) // 5000], target


def honest_retrains(frame, target, seed):
    """Pairs of tables, with the second's further options."""
    shuffled = frame.sample(frac=1, random_state=seed)
    half = len(frame) // 2
    first, second = shuffled[:half], shuffled[half:]
    others = [name for name in frame if name != target]
    yield first, second, {}
    yield first, shuffled, {"seed": 1}
    yield first, second[: max(40, half // 20)], {}
    yield second[: max(40, half // 20)], first, {}
    yield first, second, {"C": 0.01}
    yield first, second[frame.columns[::-1]], {}
    yield first, second.drop(columns=others[seed % len(others)]), {}
    yield frame[: 2 * len(frame) // 3], frame, {}
    yield frame[:half], frame[half:], {}


def guard():
    heading("Table", "Honest retrains", "Held back", "Why")
    total = held = 0
    for name, frame, target in tables():
        found = []
        models = {}
        for old, new, options in honest_retrains(frame, target, 0):
            try:
                if (key := old.index.to_numpy().tobytes()) not in models:
                    models[key] = fit(old, target=target)
                found.append(signs_of_breakage(fit(new, target=target, **options), models[key], "it"))
            except ServiceError:
                continue  # such as half of a sorted table, which has one class
        total += len(found)
        reasons = [f"{number}: {why[0]}" for number, why in enumerate(found) if why]
        held += len(reasons)
        row(name, len(found), len(reasons), " ".join(reasons))
    row("All", total, held, "")
