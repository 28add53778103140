"""The columns of a table of series, and how their cells are read."""

from dataclasses import dataclass

from svm_service.features.feature import Feature


@dataclass(frozen=True)
class Columns:
    time: Feature
    target: Feature
    series: list[str]
    known: list[Feature]
    constants: list[Feature]  # those that do not vary within a series
    missing: list[str]
    keeps_case: bool  # whether xK3p and Xk3P are two series
