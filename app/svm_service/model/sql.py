"""A linear or additive model as one SELECT over a table named `input`. It gives what a scored table would.

Names and values from the user's file are only ever leaves of sqlglot's tree, which quotes them for the dialect.
"""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import sqlglot
from sqlglot import exp

from svm_service.cells.batch import Style
from svm_service.cells.levels import TRUTHS
from svm_service.cells.missing import MISSING, MISSING_NUMBERS
from svm_service.cells.numbers import LARGEST, PLAIN
from svm_service.errors.codes import Errors
from svm_service.features.category import Category
from svm_service.features.column import CustomMissing
from svm_service.features.date import Date
from svm_service.features.feature import UNSEEN
from svm_service.features.number import Number
from svm_service.model.glass_box import Choices, Curve, Effect, effects_by_column
from svm_service.model.model import Model
from svm_service.svm.one_vs_one import pairs_by_class
from svm_service.tasks.classification.probability import LOGIT_KNEE
from svm_service.tasks.classification.task import Classification
from svm_service.tasks.regression.task import Regression

Sql = Any  # a node of sqlglot's tree

# Dates are where the dialects differ most. Each gives a date's seconds since 1970, and its month.
_MONTH = "EXTRACT(MONTH FROM CAST(:x AS TIMESTAMP))"
_DATES = {
    "postgres": ("CAST(EXTRACT(EPOCH FROM CAST(:x AS TIMESTAMP)) AS DOUBLE PRECISION)", _MONTH),
    "duckdb": ("EPOCH(CAST(:x AS TIMESTAMP))", _MONTH),
    "sqlite": ("ROUND((JULIANDAY(:x) - 2440587.5) * 86400, 3)", "CAST(STRFTIME('%m', :x) AS INTEGER)"),
    "bigquery": ("UNIX_MICROS(CAST(:x AS TIMESTAMP)) / 1e6", _MONTH),
    "snowflake": ("DATE_PART(EPOCH_MICROSECOND, CAST(:x AS TIMESTAMP)) / 1e6", _MONTH),
}
_CYCLES = {
    "weekday": "FLOOR(:x / 86400) + 3 - 7 * FLOOR((FLOOR(:x / 86400) + 3) / 7)",
    "hour": "FLOOR(:x / 3600) - 24 * FLOOR(:x / 86400)",
}
_MAX_ARMS = 200_000


def sql_of(model: Model, dialect: str, probabilities: bool) -> str:
    """Two classes get their probabilities whether or not they are asked for."""
    task = model.task
    bias, effects = effects_by_column(model, "SQL", (Number, Category, Date))
    if not isinstance(task, Classification | Regression) or (probabilities and len(task.labels) != 2):
        what = f"task={task.name}" if not probabilities else "the probabilities of other than two classes"
        raise Errors.not_exportable(f"SQL cannot give {what}. ONNX can.", options=["format"])
    if len(bias) * (model.encoder.width + len(task.labels)) > _MAX_ARMS:
        raise Errors.not_exportable("The model has too many weights for one statement. ONNX takes it.")
    writer = _Writer(dialect, model.encoder.missing)
    scores = [
        writer.total([_number(own), *(term for effect in effects for term in writer.terms(effect, output))])
        for output, own in enumerate(bias)
    ]
    if isinstance(task, Regression):
        return _select("input", {"predicted_value": writer.value(task, scores[0])}).sql(dialect, pretty=True)
    if len(scores) == 1:
        inner, outer = {"predicted_score": scores[0]}, writer.of_two_classes(task, _column("predicted_score", "scored"))
    else:
        inner = {f"predicted_score_{k}": score for k, score in enumerate(scores, 1)}
        outer = writer.of_classes(task, [_column(name, "scored") for name in inner])
    # Or a planner would copy the whole sum into each place that uses it.
    is_materialized = True if dialect in ("postgres", "duckdb", "sqlite") else None
    statement = _select("scored", outer).with_(
        "scored", _select("input", inner), materialized=is_materialized, copy=False
    )
    return str(statement.sql(dialect, pretty=True, copy=False))


def _select(table: str, added: dict[str, Sql]) -> exp.Select:
    columns = (exp.alias_(value, name, quoted=True, copy=False) for name, value in added.items())
    return exp.select(exp.Star(), *columns, copy=False).from_(table, copy=False)


def _column(name: str, table: str) -> Sql:
    """SQLite would take an unknown name with no table for a text."""
    return exp.Column(this=exp.to_identifier(name, quoted=True), table=exp.to_identifier(table))


def _number(value: float) -> Sql:
    """With an exponent, which makes it a double and not a decimal."""
    text = repr(abs(float(value)))
    literal = exp.Literal.number(text if "e" in text else f"{text}e0")
    return exp.Neg(this=literal) if value < 0 else literal


def _case(subject: Sql | None, arms: Sequence[tuple[Sql, Sql]], otherwise: Sql) -> Sql:
    ifs = [exp.If(this=when, true=then) for when, then in arms]
    return exp.Case(this=subject, ifs=ifs, default=otherwise) if ifs else otherwise


def _as_numbers(levels: list[str]) -> dict[str, int]:
    """The codes of levels such as 01234 and 1.10, by how they read once a loader has made numbers of them."""
    numbers = {code: float(level) for code, level in enumerate(levels) if PLAIN.fullmatch(level)}
    counts = Counter(numbers.values())
    alone = ((repr(number), code) for code, number in numbers.items() if counts[number] == 1)
    return {spelling: code for text, code in alone for spelling in (text, text.removesuffix(".0"))}


@cache
def _parsed(template: str, dialect: str) -> Sql:
    return sqlglot.parse_one(template.replace(":", "_"), read=dialect)


class _Writer:
    def __init__(self, dialect: str, missing: Sequence[str]) -> None:
        self._dialect = dialect
        self._missing = missing

    def _filled(self, template: str, dialect: str = "duckdb", **parts: Sql | float) -> Sql:
        """The template with a part in the place of each :name."""

        def put(node: Sql) -> Sql:
            if not isinstance(node, exp.Column):
                return node
            part = parts[node.name[1:]]
            part = _number(part) if isinstance(part, int | float) else part.copy()
            return exp.Paren(this=part) if isinstance(part, exp.Binary | exp.Neg) else part

        return _parsed(template, dialect).transform(put)

    def total(self, terms: list[Sql]) -> Sql:
        """In brackets of 50, since SQLite limits the depth of an expression."""
        if len(terms) > 50:
            return self.total([exp.Paren(this=self.total(terms[at : at + 50])) for at in range(0, len(terms), 50)])
        total = terms[0]
        for term in terms[1:]:
            total = exp.Add(this=total, expression=term)
        return total

    def terms(self, effect: Effect, output: int) -> list[Sql]:
        feature = effect.feature
        cell = _column(feature.name, "input")
        if isinstance(feature, Category):
            return [self._category(feature, cell, effect.choices[""], output)]
        assert effect.curve and isinstance(feature, Number | Date)
        seconds, month = _DATES[self._dialect]
        is_date = isinstance(feature, Date)
        value = self._filled(seconds, self._dialect, x=cell) if is_date else exp.cast(cell, "DOUBLE")
        # NULL and NaN are not within any range.
        low, high = np.clip(feature.plausible or (-np.inf, np.inf), -LARGEST, LARGEST)
        is_known = self._filled(":x BETWEEN :low AND :high", x=value, low=low, high=high)
        for number in CustomMissing(tuple(self._missing)).numbers:
            is_known = self._filled(":known AND :x <> :number", known=is_known, x=value, number=number)
        terms = [self._curve(value, effect.curve, output)]
        missing = effect.curve.missing[output]
        for cycle, choices in effect.choices.items():
            phase = (
                self._filled(f"{month} - 1", self._dialect, x=cell)
                if cycle == "month"
                else self._filled(_CYCLES[cycle], x=value)
            )
            arms = [(exp.Literal.number(k), _number(own)) for k, own in enumerate(choices.heights[:, output])]
            terms.append(_case(phase, arms, _number(0)))
            missing += choices.missing[output]
        words = {word.lower() for word in (*MISSING_NUMBERS, *self._missing, *(feature.missing_words or ()))}
        is_missing = exp.In(
            this=exp.Lower(this=self._text(cell)), expressions=[*map(exp.Literal.string, sorted(words))]
        )
        cases: list[tuple[Sql, Sql]] = [(is_missing, _number(missing)), (is_known, self.total(terms))]
        if self._dialect == "sqlite":
            # The others refuse a cell such as 37,479. SQLite would read it as 37, so the row gets no answer.
            is_read = ":x GLOB '????-??-??*' AND :value IS NOT NULL" if is_date else ":value = :x"
            cases.insert(1, (self._filled(f"NOT ({is_read})", "sqlite", x=cell, value=value), exp.Null()))
        return [_case(None, cases, _number(missing))]

    def _text(self, cell: Sql) -> Sql:
        return self._filled("COALESCE(TRIM(CAST(:x AS TEXT)), '')", x=cell)

    def _curve(self, value: Sql, curve: Curve, output: int) -> Sql:
        knots, heights = curve.knots, curve.heights[:, output]
        lines = [
            self._filled(":height + :slope * (:x - :knot)", height=height, slope=slope, x=value, knot=knot)
            for knot, height, slope in zip(knots, heights, np.diff(heights) / np.diff(knots), strict=False)
        ]
        if curve.goes_on:
            return lines[0]
        below = (exp.LT(this=value.copy(), expression=_number(knot)) for knot in knots)
        return _case(None, list(zip(below, [_number(heights[0]), *lines], strict=True)), _number(heights[-1]))

    def _category(self, feature: Category, cell: Sql, choices: Choices, output: int) -> Sql:
        """By its text in lower case. SQLite knows only the case of ASCII, so other texts are tried as they are."""
        assert choices.other is not None
        text = self._text(cell)
        absent = {spelling.lower() for spelling in self._missing}
        lower = sorted({*map(str.lower, feature.levels), *TRUTHS, *MISSING, *absent})
        lower = [spelling for spelling in lower if len(spelling) != 1 or not spelling.isalpha()]
        exact = {form for level in (*feature.levels, *TRUTHS) for form in (level, level.lower(), level.upper())}

        def codes_of(spellings: list[str]) -> dict[str, int]:
            found = zip(spellings, feature.read(list(spellings), Style()), strict=True)
            codes = {text: code if isinstance(code, int) else feature.fill for text, code in found if code != UNSEEN}
            return codes | {text: feature.fill for text in spellings if text.lower() in absent}

        def by(subject: Sql, codes: dict[str, int], otherwise: Sql) -> Sql:
            points = choices.heights[:, output]
            return _case(
                subject, [(exp.Literal.string(t), _number(points[code])) for t, code in codes.items()], otherwise
            )

        by_lower = _as_numbers(feature.levels) | codes_of(lower)
        by_exact = {
            t: code for t, code in codes_of(sorted(exact)).items() if not t.isascii() or by_lower.get(t.lower()) != code
        }
        return by(text, by_exact, by(exp.Lower(this=text.copy()), by_lower, _number(choices.other[output])))

    def value(self, task: Regression, score: Sql) -> Sql:
        if log := task.log:
            template = "EXP(GREATEST(LEAST(:x, :top), -700)) * (1 + GREATEST(:x - :top, 0)) - :shift"
            score = self._filled(template, "snowflake", x=score, top=log.top, shift=log.shift)
        for extreme, end in zip(("GREATEST", "LEAST"), task.bounds, strict=True):
            if task.is_bounded and np.isfinite(end):
                score = self._filled(f"{extreme}(:x, :end)", "snowflake", x=score, end=end)
        return score

    def of_two_classes(self, task: Classification, score: Sql) -> dict[str, Sql]:
        """As `probability.two_class_logits` and a sigmoid."""
        first, second = map(exp.Literal.string, task.classes)
        sides = (self._filled(f":x {sign} :cut", x=score, cut=task.cut) for sign in ("<", ">="))
        columns = {"predicted_label": _case(None, list(zip(sides, (first, second), strict=True)), exp.Null())}
        if task.sigmoids is None:
            return columns
        if task.link is not None:
            knots, heights = task.link
            curve = self._curve(score, Curve(knots, heights[:, None], False, heights[:1]), 0)
            template = ":curve + LEAST(:x - :low, 0) + GREATEST(:x - :high, 0)"
            score = self._filled(template, "snowflake", curve=curve, x=score, low=knots[0], high=knots[-1])
        slope, offset = task.sigmoids[0]
        bend: Sql | float = 1.0
        if offset and task.class_weight == "none":
            ratio = self._filled("GREATEST(LEAST(:x * :factor, 30), -30)", "snowflake", x=score, factor=slope / offset)
            template = "1 - 2 / (1 + EXP(LEAST(12 * POWER(GREATEST(:r, 0), 2) - 1.6e0 * :r, 99)))"
            bend = self._filled(template, "snowflake", r=ratio)
        logit = self._filled(":x * :slope + :offset * :bend", x=score, slope=slope, offset=offset, bend=bend)
        template = "SIGN(:x) * (LEAST(ABS(:x), :knee) + LN(1 + GREATEST(ABS(:x) - :knee, 0)))"
        logit = self._filled(template, "snowflake", x=logit, knee=LOGIT_KNEE)
        for name, sign in zip(task.classes, ("", "-"), strict=True):
            columns[f"probability_{name}"] = self._filled(f"1 / (1 + EXP({sign}:x))", x=logit)
        return columns

    def of_classes(self, task: Classification, scores: list[Sql]) -> dict[str, Sql]:
        """The class with the most votes or the highest score, and its least lead."""
        if task.against_rest:
            merits = scores
            leads = [[self._filled(":a - :b", a=own, b=it) for it in scores if it is not own] for own in scores]
        else:
            sides = [list(zip(*own, strict=True)) for own in zip(*pairs_by_class(len(task.classes)), strict=True)]
            leads = [[self._filled("-:x" if sign < 0 else ":x", x=scores[k]) for k, sign in own] for own in sides]
            win = "CASE WHEN :x {} 0 THEN 1 WHEN :x IS NOT NULL THEN 0 END"
            wins = [
                [self._filled(win.format(">=" if sign > 0 else "<"), x=scores[k]) for k, sign in own] for own in sides
            ]
            merits = list(map(self.total, wins))

        def extreme(name: str, values: list[Sql]) -> Sql:
            template = f"{name}({', '.join(f':v{k}' for k in range(len(values)))})"
            return self._filled(template, "snowflake", **{f"v{k}": value for k, value in enumerate(values)})

        def of_winner(values: Sequence[Sql]) -> Sql:
            arms = [(merit.copy(), value) for merit, value in zip(merits, values, strict=True)]
            return _case(extreme("GREATEST", merits), arms, exp.Null())

        return {
            "predicted_label": of_winner(list(map(exp.Literal.string, task.classes))),
            "predicted_score": of_winner([extreme("LEAST", own) for own in leads]),
        }
