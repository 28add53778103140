"""Model files of earlier formats. `upgraded` gives their manifests today's shape, and no other code knows of them."""

import math
from typing import Any

import numpy as np

from svm_service.schemas.options import TrainOptions

# Among a stored job's or model's options: they used text, dates and tags only where they named them.
NAMED_KINDS_ONLY = "named_kinds_only"
_SAME_ARRAYS = ("term_means", "term_deviations", "sample", "trained_on")
_FEATURE_FIELDS = {
    "has_gaps": "has_missing",
    "marks_gaps": "marks_missing",
    "gap_words": "missing_words",
    "ticks": "is_flag",
    "runs": "char_ngrams",
    "rarity": "idf",
}


def upgraded(manifest: dict[str, Any], arrays: dict[str, Any]) -> dict[str, Any]:
    if manifest["format"] == 1:
        manifest = _from_format_1(manifest, arrays)
    if manifest["format"] <= 3:  # format 3 only added fields, all of which have defaults
        manifest = _from_format_3(manifest)
    return manifest


def upgraded_options(given: dict[str, Any]) -> dict[str, Any]:
    """The options that ask today for what these asked before format 4, when some that were given had no effect."""
    is_tuned = given.get("tune") or given.get("kernel") == "auto"
    ignored: set[str] = set()
    if given.get("auto"):
        ignored = {name for name in ("C", "gamma", "epsilon") if given.get(name) == _default(name)}
    elif is_tuned:
        ignored = {"C"} | ({"gamma"} if isinstance(given.get("gamma"), str) else set())
        ignored |= set() if given.get("tune") else {"tune"}
    kept = {name: value for name, value in given.items() if name not in ignored and value is not None}
    return kept | {NAMED_KINDS_ONLY: True}


def _default(option: str) -> Any:
    return TrainOptions.model_fields[option].default


def _from_format_3(old: dict[str, Any]) -> dict[str, Any]:
    facts = old["facts"]
    features = [
        {_FEATURE_FIELDS.get(name, name): value for name, value in feature.items()}
        for feature in old["encoder"]["features"]
    ]
    # Only the wording of a choice told what it was about.
    choices = [text for text in facts.get("choices") or () if text.startswith(("It says ", "It is judged by "))]
    task = old["task"] | {"choices": choices}
    if task["name"] == "regression":
        task["clips"] = bool(task.pop("is_auto", False) or task.get("log"))
        for curve in task["intervals"]["steps"] if task.get("intervals") else ():
            curve["predictor"] = curve.pop("clue")
    return old | {
        "encoder": old["encoder"] | {"features": features},
        "task": task,
        "retraining_options": upgraded_options(old.get("retraining_options") or facts.get("given", {})),
    }


def _from_format_1(old: dict[str, Any], arrays: dict[str, Any]) -> dict[str, Any]:
    """It knew only classification, numbers and categories."""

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
    given = _given_in_format_1(facts, arrays)
    facts["given"] = {name: value for name, value in given.items() if name == "encoding"}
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
        "format": 3,
        "retraining_options": given,
        "facts": facts,
        "held_out": held_out,
        "encoder": {"features": old["features"], "missing": []},
        "machine": machine | ({"kernel": old["kernel"]} if old["kernel"] else {}),
        "task": task | named("sigmoids"),
        "columns": old["columns"],
        "sample_targets": {"$array": "sample_classes"},
    }


def _given_in_format_1(facts: dict[str, Any], arrays: dict[str, Any]) -> dict[str, Any]:
    """It stored the options as they were resolved. Those that training would not have come to itself were given."""
    options = facts["options"]
    warned = {notice["code"] for notice in facts["warnings"]}
    means, deviations = arrays["term_means"], arrays["term_deviations"]
    usual_gamma = 1 / (len(means) * (np.mean(deviations**2 + means**2) - np.mean(means) ** 2) or 1.0)
    is_inferred = {
        "delimiter": options["delimiter"] == "," or "delimiter_guessed" in warned,
        "decimal": options["decimal"] == "." or "decimal_guessed" in warned,
        "header": options["header"] or "header_guessed" in warned,
        "encoding": options["encoding"].replace("_", "-").startswith(("utf", "cp1252")),
        "solver": options["solver"] != "step-search",
        "tolerance": options["tolerance"] == (1e-6 if options["kernel"] == "linear" else 1e-4),
        "gamma": options["tune"] or isinstance(options["gamma"], str) or math.isclose(options["gamma"], usual_gamma),
    }
    return {
        name: value
        for name, value in options.items()
        if name in TrainOptions.model_fields and value != _default(name) and not is_inferred.get(name)
    }


def _judge_by_balanced_accuracy(held_out: dict[str, Any], facts: dict[str, Any]) -> None:
    """Compare a class-weighted model with the baseline of balanced accuracy; format 1 used that of plain accuracy."""
    held_out["metric_baseline"] = 1 / sum(scores["support"] > 0 for scores in held_out["per_class"].values())
    if held_out["balanced_accuracy"] > held_out["metric_baseline"]:
        for record in (held_out, facts):
            record["warnings"] = [notice for notice in record["warnings"] if notice["code"] != "below_baseline"]
