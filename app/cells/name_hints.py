"""What column names usually mean."""

from app.cells.names import words

# From the surest to the least sure.
_LABEL_NAMES = (
    {"label", "labels", "target", "targets", "class", "classes", "classlabel", "classname"},
    {"species", "diagnosis", "outcome", "churn", "survived", "variety"},
    {"y"},
)
_IDENTIFIER_WORDS = {"id", "uuid", "guid", "identifier"}
_COUNTER_NAMES = {"index", "idx", "row", "rowname", "rownames", "rownumber", "rownum", "no", "nr", "serial"}
_THINGS_WITH_IDS = {
    "customer", "client", "user", "member", "patient", "passenger", "employee", "student", "person",
    "order", "product", "item", "record", "row", "sample", "case", "account", "transaction",
}  # fmt: skip
_DATE_WORDS = {"date", "timestamp", "datetime"}
_DURATION_WORDS = {
    "duration", "took", "elapsed", "length", "runtime", "lap", "pace", "wait", "delay", "spent", "dauer", "duree",
}  # fmt: skip
_CODE_WORDS = {"code", "zip", "zipcode", "postcode", "postal", "plz", "fips", "sku"}
_CLASS_WORDS = {"class", "classes", "label", "category", "type", "cluster", "segment", "digit", "species", "status"}
_QUANTITY_WORDS = {
    "rating", "stars", "score", "quality", "count", "num", "qty", "quantity", "amount", "total", "price", "cost",
    "sales", "units", "age", "years", "months", "days", "hours", "minutes", "visits",
}  # fmt: skip
TIMESTAMP_WORDS = {"at", "time", "ts", "epoch", "unix", "created", "updated", "modified"}
YEAR_WORDS = {"year", "yr", "jahr", "annee", "ano", "anno", "jaar"}
MONTH_WORDS = {"month", "monat", "mois", "mes", "mese", "maand"}


def label_rank(name: str) -> int | None:
    """0 for the surest names of a label column, more for less sure ones, None for other names."""
    plain = "".join(words(name))
    return next((rank for rank, names in enumerate(_LABEL_NAMES) if plain in names), None)


def suggests_identifier(name: str) -> bool:
    """Whether the name suggests a column of ids or row numbers."""
    parts = words(name)
    if not parts:
        return False
    return (
        bool({parts[0], parts[-1]} & _IDENTIFIER_WORDS)
        or "".join(parts) in _COUNTER_NAMES | {"phone", "telephone", "ssn", "account"}
        or (parts[-1].endswith("id") and parts[-1][:-2] in _THINGS_WITH_IDS)
        or parts[0] == "unnamed"
        or (len(parts) > 1 and parts[-1] in ("number", "no", "key"))
    )


def suggests_code(name: str) -> bool:
    """Whether its numbers name things, as ids and postcodes do."""
    parts = words(name)
    return suggests_identifier(name) or (bool(_CODE_WORDS.intersection(parts[-1:])) and "of" not in parts)


def suggests_classes(name: str) -> bool:
    return bool(_CLASS_WORDS.intersection(words(name)[-1:])) or suggests_code(name)


def suggests_quantity(name: str) -> bool:
    parts = words(name)
    return not _QUANTITY_WORDS.isdisjoint(parts) or parts[:2] == ["number", "of"]


def suggests_period(name: str) -> bool:
    """Whether it names a stretch of the calendar, which later rows leave behind."""
    found = words(name)
    return len(found) == 1 and found[0] in {*YEAR_WORDS, *MONTH_WORDS, "mnth", "quarter", "week", "season", "period"}


def suggests_date(name: str) -> bool:
    parts = words(name)
    return bool(set(parts) & _DATE_WORDS) and parts[-2:] != ["to", "date"]  # sales to date are an amount


def suggests_duration(name: str) -> bool:
    return not _DURATION_WORDS.isdisjoint(words(name))
