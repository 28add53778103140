"""Detecting whether the decimal mark is a point or a comma, for a file and for any column that differs from it."""

from app.cells import numbers
from app.codes.warnings import Warnings
from app.schemas import Notice

_SAMPLED_CELLS = 20_000


def find_decimal_marks(
    sample: list[list[str]], delimiter: str, training_mark: str | None
) -> tuple[str, dict[int, str], list[Notice]]:
    """The file's decimal mark, the marks of the columns that differ from it, and notices about any guess.

    `training_mark` is that of the model's training file. It decides numbers such as 1,234 if no other cell does.
    """
    rows = sample[: max(3, _SAMPLED_CELLS // len(sample[0]))] if sample else []
    votes = numbers.count_decimal_votes(cell for row in rows for cell in row)
    # A comma in a comma-separated file is seldom a decimal mark.
    is_comma_likely = delimiter not in ",\0" and any("," in cell for cell in votes.either[:1])
    default = training_mark if training_mark and delimiter != "," else "," if is_comma_likely else "."
    decimal = _mark_by_vote(votes, default) or (default if votes.either else ".")
    by_column = {}
    if votes.points if decimal == "," else votes.commas:
        # Tables pasted together can have one column in the other style.
        for place, cells in enumerate(zip(*rows, strict=False)):
            if (column_mark := _mark_by_vote(numbers.count_decimal_votes(cells), decimal)) not in (None, decimal):
                by_column[place] = column_mark or decimal
    notices = []
    if decimal == ",":
        message = "Read commas in numbers as decimal marks. Give `decimal` to change that."
        notices.append(Warnings.decimal_guessed(message))
    if votes.either and _mark_by_vote(votes, default) is None:
        example = votes.either[0]
        if decimal == "," or "," in example or delimiter == ";":
            reading = f"can be read two ways, and was read as {numbers.parse(example, decimal):g}"
            message = f"{example!r} {reading}. Give decimal={numbers.other_mark(decimal)!r} for the other."
            notices.append(Warnings.ambiguous_number(message, options={"decimal": numbers.other_mark(decimal)}))
    return decimal, by_column, notices


def _mark_by_vote(votes: numbers.DecimalVotes, default: str) -> str | None:
    """The mark that most cells need, or None if that is unclear.

    A lead of one vote does not overrule `default` when it would change how several ambiguous cells are read.
    """
    if votes.points == votes.commas:
        return None
    mark = "," if votes.commas > votes.points else "."
    is_narrow_win = abs(votes.commas - votes.points) < 2 and len(votes.either) > 1
    return None if is_narrow_win and mark != default else mark
