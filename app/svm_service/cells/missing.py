"""The usual spellings of a missing value, which the service calls a gap."""

# In lower case. "None" and "-" are often real categories, so they are gaps only among numbers and dates.
SPREADSHEET_ERRORS = frozenset({
    "#num!", "#div/0!", "#value!", "#ref!", "#name?", "#null!", "#spill!", "#calc!", "#error!",
    "#nv", "#wert!", "#zahl!", "#bezug!", "#valeur!", "#¡valor!", "#¡div/0!",
})  # fmt: skip
GAPS = SPREADSHEET_ERRORS | {"", "?", "na", "n/a", "#n/a", "nan", "null", "<na>", "\\n"}
NUMBER_GAPS = GAPS | {"none", "-", "--", ".", "\N{EN DASH}", "\N{EM DASH}", "n.a.", "missing"}


def is_gap(text: str) -> bool:
    return text.strip().lower() in GAPS


def is_number_gap(text: str) -> bool:
    return text.strip().lower() in NUMBER_GAPS
