"""The usual spellings of a missing value."""

# In lower case. "None" and "-" are often real categories, so they are missing values only among numbers and dates.
SPREADSHEET_ERRORS = frozenset({
    "#num!", "#div/0!", "#value!", "#ref!", "#name?", "#null!", "#spill!", "#calc!", "#error!",
    "#nv", "#wert!", "#zahl!", "#bezug!", "#valeur!", "#¡valor!", "#¡div/0!",
})  # fmt: skip
MISSING = SPREADSHEET_ERRORS | {"", "?", "na", "n/a", "#n/a", "nan", "null", "<na>", "\\n"}
MISSING_NUMBERS = MISSING | {"none", "-", "--", ".", "\N{EN DASH}", "\N{EM DASH}", "n.a.", "missing"}


def is_missing(text: str) -> bool:
    return text.strip().lower() in MISSING


def is_missing_number(text: str) -> bool:
    return text.strip().lower() in MISSING_NUMBERS
