"""The warning codes. Each has its meaning, and any options that it is always about.

Calling one makes the notice that a reply lists under `warnings`: `Warnings.gaps_filled(message, columns=[name])`.
"""

from collections.abc import Iterable
from enum import Enum
from typing import Any

from pydantic import BaseModel, Field

from svm_service.errors import Columns, Options, ServiceError, advised_values, listed_names, quoted


def omitted_if_none() -> Any:
    return Field(default=None, exclude_if=lambda value: value is None)


class About(BaseModel):
    """What a warning or an error is about, so that no program has to read its sentence."""

    columns: list[str] = Field(default_factory=list, exclude_if=lambda value: not value, description="At most 100.")
    options: dict[str, str | None] = Field(
        default_factory=dict,
        exclude_if=lambda value: not value,
        description="Each with the value to try, if one is advised.",
    )


class Notice(About):
    """Something that was guessed, dropped or filled in, or that weakens a score."""

    code: str
    message: str
    share: float | None = omitted_if_none()  # only version 1 stored it: held-out rows that repeat training rows


class Warnings(Enum):
    # Guesses in reading a file
    encoding_guessed = "The text is not UTF-8", "encoding"
    delimiter_guessed = "The separator is not a comma", "delimiter"
    decimal_guessed = "Commas were read as decimal marks", "decimal"
    header_guessed = "The first row was read as data", "header"
    ambiguous_number = "A number such as 1,234 reads two ways", "decimal"
    date_order_guessed = "The order of day and month was inferred", "date_order"
    year_guessed = "Dates have no year, or only its last two digits"
    target_guessed = "The label column, or its anomalous value, was inferred"
    row_names_guessed = "The header is one name short, so the first column has none"
    repeated_name = "Columns of one name were renamed"
    matched_by_position = "Columns were matched to the model's by their order"
    several_tables = "The sheet or workbook seems to hold more than one table"
    rows_in_quotes = "A stray quote may have swallowed rows"
    formulas_not_calculated = "A workbook's formulas have no saved values"
    parts_differ = "A part of the table is empty, lacks a column, or writes one differently"

    # Rows that were not used
    title_skipped = "A title or a note stands above or among the rows"
    footer_skipped = "A note stands below the rows"
    header_repeated = "A row repeats the header"
    second_header_skipped = "Rows of longer names or units stand below the header"
    totals_skipped = "A row holds totals"
    rows_skipped = "Rows have no label, or fall on no side of the split"
    rows_failed = "Rows could not be scored"

    # Columns
    column_dropped = "Columns were left out"
    stray_text = "A few cells among numbers or dates are words"
    mixed_column = "A column holds both numbers and words"
    possible_placeholder = "A number such as -999 was taken for a missing value", "numeric"
    time_as_number = (
        "A year, a month or Unix time is used as a number, which later rows will outgrow",
        "ignore",
        "dates",
    )
    percent_signs = "70% was read as 70, or from a workbook as 0.7"
    unit_read = "Numbers were read with a unit, or 25:10 as hours or as minutes"
    gaps_filled = "Missing values were filled in"
    levels_merged = "Categories that differ only in spelling were merged"
    levels_pooled = "The rarest categories or tags share one term", "max_levels"

    # The target
    labels_merged = "Classes that differ only in spelling were merged"
    similar_labels = "Two classes differ only by a final dot"
    several_labels = "The label cells are lists, and each combination is a class"
    empty_labels = "Empty label cells were taken as rows that have none of the labels"
    numeric_classes = "The classes may be a quantity"
    far_target = "A few targets lie a leap beyond all others: a tail that totals include, or slips, which are left out"
    far_value = "A few values of a column lie a leap beyond all others, and count as missing"

    # Series
    looks_like_series = "The table seems to hold series that the request does not name", "series"
    rows_combined = "Several rows of one period were added up, averaged or taken once"
    periods_filled = "Periods with no value were taken for 0, or filled from earlier ones"
    series_left_out = "Some series get no forecast"
    series_behind = "A file of later history lacks some series, whose origin stays"

    # Values unlike those of training
    unseen_category = "A category or a tag is new to the model"
    unseen_text = "A text has no word that the model knows"
    out_of_range = "A number or a date lies far outside the training range"
    negative_value = "A value is below 0, though no training target was"
    unknown_labels = "Labels are new to the model, or too few sorts of them are there to rank"

    # The model may be of no use
    below_baseline = "It does no better than guessing"
    flat_fit = "It gives nearly all rows the same score"
    direction_opposed = "The rows go against a direction, so its column has no effect", "increasing", "decreasing"
    biased = "Its values add up to clearly more or less than the true ones, or miss the quantile"
    intervals_too_narrow = "Its 90% interval covers clearly fewer rows"
    never_sure = "No cut reaches `sure_precision`, so no answer is sure", "sure_precision"
    class_never_predicted = "It never, or hardly ever, predicts some class"
    rare_class_missed = "It finds under half of a rare class"

    # The score may flatter, or say too little
    training_rows = "The file holds rows that the model was trained on"
    possible_leak = "A column may give the target away"
    possible_group_leak = "The test file shares a group with the training rows"
    worse_segment = "The model does worse on some segment of the rows, beyond chance", "by"
    folds_after_tuning = "The folds were also used for tuning", "folds"
    class_too_small = "A class has no held-out row"

    # The request and its job
    not_converged = "The solver stopped above its tolerance"
    option_unused = "An option that was given had no effect"
    not_tuned = "There were too few rows to tune on", "tune"
    budget_cut = "Work was left out to keep the budget", "budget"
    sampled = "The table is too large for memory, so the fit took a sample of its rows"
    not_promoted = "The new version did not become active", "activate"
    suspect_table = "Beside the active version's, the table looks broken"
    breaking_change = "Callers of the version that it replaces may fail with this one"

    def __init__(self, meaning: str, *options: str) -> None:
        self.meaning = meaning
        self.options = options

    def __call__(self, message: str, columns: Columns = (), options: Options = ()) -> Notice:
        advised = advised_values(self.options) | advised_values(options)
        return Notice(code=self.name, message=message, columns=listed_names(columns), options=advised)


def as_notice(error: ServiceError) -> Notice:
    """For a preview, which warns of what training would refuse."""
    return Notice(code=error.code, message=error.detail, columns=error.columns, options=error.options)


def unused_notices(options: BaseModel, names: Iterable[str], reason: str, advice: Options = ()) -> list[Notice]:
    """One warning, if any of those options differs from its default. Forms send defaults that nobody chose."""
    fields = type(options).model_fields
    unused = [name for name in names if getattr(options, name) != fields[name].default]
    return [unused_notice(unused, reason, advice)] if unused else []


def unused_notice(names: list[str], reason: str, advice: Options = ()) -> Notice:
    listed = ", ".join(f"`{name}`" for name in names)
    message = f"{listed} {'was' if len(names) == 1 else 'were'} not used: {reason}."
    return Warnings.option_unused(message, options=advised_values(names) | advised_values(advice))


def unrecorded_ids_notice(name: str) -> Notice:
    return unused_notice([name], "these predictions are not recorded, so they can get no feedback", ["record"])


_QUOTING_NO_CELL = {
    Warnings.column_dropped, Warnings.below_baseline, Warnings.flat_fit, Warnings.biased, Warnings.intervals_too_narrow,
    Warnings.never_sure, Warnings.class_never_predicted, Warnings.rare_class_missed, Warnings.training_rows,
    Warnings.possible_leak, Warnings.worse_segment, Warnings.folds_after_tuning, Warnings.class_too_small,
    Warnings.not_converged, Warnings.option_unused, Warnings.not_tuned, Warnings.budget_cut, Warnings.levels_pooled,
    Warnings.rows_skipped, Warnings.looks_like_series, Warnings.rows_combined, Warnings.periods_filled,
    Warnings.direction_opposed,
}  # fmt: skip


def without_cells(notice: Notice) -> Notice:
    """For a reader who may see no training row: only the meaning, where the sentence may quote cells of the table."""
    code = Warnings.__members__.get(notice.code)
    if code in _QUOTING_NO_CELL:
        return notice
    columns = f": {quoted(notice.columns)}" if notice.columns else ""
    return notice.model_copy(update={"message": f"{code.meaning if code else notice.code}{columns}."})
