"""Reading model files of format 1, which knew only classification, numbers and categories."""

from typing import Any

_SAME_ARRAYS = ("term_means", "term_deviations", "sample", "trained_on")


def upgraded(old: dict[str, Any], arrays: list[str]) -> dict[str, Any]:
    """The manifest in the shape of format 2."""

    def named(*names: str) -> dict[str, Any]:
        return {name: {"$array": name} for name in names if name in arrays}

    facts = old["facts"]
    options = facts["options"]
    is_weighted = options["class_weight"] == "balanced"
    metric = "balanced_accuracy" if is_weighted else "accuracy"
    if held_out := old["held_out"]:
        held_out |= {"metric": metric, "metric_value": held_out[metric], "metric_baseline": held_out["baseline"]}
        if is_weighted:
            _judge_by_balanced_accuracy(held_out, facts)
    # Format 1 did not record which options were given. An encoding that is never guessed must have been.
    is_guessable = options["encoding"].replace("_", "-").startswith(("utf", "cp1252"))
    facts["given"] = {} if is_guessable else {"encoding": options["encoding"]}
    # Format 1 says only in a warning which columns had stray words. Those stored sentences can no longer change.
    strays = " ".join(notice["message"] for notice in facts["warnings"] if notice["code"] == "stray_text")
    for feature in old["features"]:
        feature["decimal"] = options["decimal"]
        feature["gap_words"] = None if f"{feature['name']!r} holds numbers" in strays else []
    task = {
        "name": "classification",
        "metric": metric,
        "classes": facts["classes"],
        "commonest": old["commonest"],
        "positive": int(old["commonest"] == 0),
        "class_weight": options["class_weight"],
    }
    machine = named("weights", "bias", "vectors", "counts", "coefficients")
    return named(*_SAME_ARRAYS) | {
        "format": 2,
        "facts": facts,
        "held_out": held_out,
        "encoder": {"features": old["features"], "missing": []},
        "machine": machine | ({"kernel": old["kernel"]} if old["kernel"] else {}),
        "task": task | named("sigmoids"),
        "columns": old["columns"],
        "sample_targets": {"$array": "sample_classes"},
    }


def _judge_by_balanced_accuracy(held_out: dict[str, Any], facts: dict[str, Any]) -> None:
    """Compare a class-weighted model with the baseline of balanced accuracy; format 1 used that of plain accuracy."""
    held_out["metric_baseline"] = 1 / sum(scores["support"] > 0 for scores in held_out["per_class"].values())
    if held_out["balanced_accuracy"] > held_out["metric_baseline"]:
        for record in (held_out, facts):
            record["warnings"] = [notice for notice in record["warnings"] if notice["code"] != "below_baseline"]
