"""Which mark is the decimal one, in a file and in any column that differs from the rest."""

from app.cells import numbers
from app.codes.warnings import Warnings
from app.schemas import Notice

_SAMPLED_CELLS = 20_000


def find_decimal_marks(
    sample: list[list[str]], delimiter: str, usual: str | None
) -> tuple[str, dict[int, str], list[Notice]]:
    """`usual` settles numbers such as 1,234 if the file does not."""
    rows = sample[: max(3, _SAMPLED_CELLS // len(sample[0]))] if sample else []
    marks = numbers.count_decimal_votes(cell for row in rows for cell in row)
    # A comma in a comma-separated file is seldom a decimal mark.
    is_comma_likely = delimiter not in ",\0" and any("," in cell for cell in marks.either[:1])
    default = usual if usual and delimiter != "," else "," if is_comma_likely else "."
    decimal = _proven(marks, default) or (default if marks.either else ".")
    others = {}
    if marks.points if decimal == "," else marks.commas:
        # Tables pasted together can have one column in the other style.
        for place, cells in enumerate(zip(*rows, strict=False)):
            if (own := _proven(numbers.count_decimal_votes(cells), decimal)) not in (None, decimal):
                others[place] = own or decimal
    notices = []
    if decimal == ",":
        message = "Read commas in numbers as decimal marks. Give `decimal` to change that."
        notices.append(Warnings.decimal_guessed(message))
    if marks.either and _proven(marks, default) is None:
        example = marks.either[0]
        if decimal == "," or "," in example or delimiter == ";":
            reading = f"can be read two ways, and was read as {numbers.parse(example, decimal):g}"
            message = f"{example!r} {reading}. Give decimal={numbers.other_mark(decimal)!r} for the other."
            notices.append(Warnings.ambiguous_number(message, options={"decimal": numbers.other_mark(decimal)}))
    return decimal, others, notices


def _proven(marks: numbers.DecimalVotes, default: str) -> str | None:
    """The mark that the cells prove. One odd cell never changes how the others are read."""
    if marks.points == marks.commas:
        return None
    mark = "," if marks.commas > marks.points else "."
    is_odd_one = abs(marks.commas - marks.points) < 2 and len(marks.either) > 1
    return None if is_odd_one and mark != default else mark
