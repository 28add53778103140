"""Column names: when two spellings mean the same name or unit, and what a name usually means."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher

from svm_service.errors.codes import Errors

IRIS_NAMES = ("sepal_length", "sepal_width", "petal_length", "petal_width")
_SIGN = re.compile(r"[+<>=≤≥±]|-(?![^\W_]|\s*[^\W_])|(?<![^\W_])(?<!\w )-(?=\w)")
_HALF_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_UNITS = frozenset({
    "mm", "cm", "m", "km", "in", "inch", "inches", "ft", "mg", "g", "kg", "lb", "lbs", "oz", "ml", "l",
    "ms", "s", "sec", "secs", "seconds", "minutes", "hours", "days", "years", "usd", "eur", "gbp",
    "pct", "percent", "hz", "khz", "kwh", "kw", "mph", "kmh", "mmhg", "bpm",
})  # fmt: skip
UNITS = _UNITS - {"seconds"} | {"h", "min", "hour", "day", "week", "month", "year", "km/h", "m/s", "m2", "mb", "gb"}
_SAME_UNIT = {
    "inch": "in", "inches": "in", "lbs": "lb", "sec": "s", "secs": "s", "seconds": "s", "percent": "pct",
    "%": "pct", "$": "usd", "€": "eur", "£": "gbp",
}  # fmt: skip
_LIKE_A_MISSPELLING = 0.8  # difflib's ratio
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
# What rows are often taken from. Later rows are of other subjects, may be of other members, and are of the same places.
_SUBJECT_WORDS = {
    "patient", "subject", "participant", "speaker", "specimen", "animal", "donor", "session", "recording", "video",
    "writer", "trial", "mrn",
}  # fmt: skip
_MEMBER_WORDS = {
    "customer", "client", "user", "member", "person", "student", "employee", "account", "household", "author", "device",
    "driver", "player",
}  # fmt: skip
_RECURRING_WORDS = {
    "shop", "store", "branch", "outlet", "site", "station", "city", "town", "region", "state", "country", "county",
    "district", "neighborhood", "neighbourhood", "zip", "zipcode", "postcode", "product", "item", "sku", "brand",
    "category", "type", "department", "dept", "channel", "warehouse", "airport", "origin", "dest", "carrier",
}  # fmt: skip
_DATE_WORDS = {"date", "timestamp", "datetime"}
_DURATION_WORDS = {
    "duration", "took", "elapsed", "length", "runtime", "lap", "pace", "wait", "delay", "spent", "dauer", "duree",
}  # fmt: skip
_CODE_WORDS = {"code", "zip", "zipcode", "postcode", "postal", "plz", "fips", "sku"}
_CLASS_WORDS = {"class", "classes", "label", "category", "type", "cluster", "segment", "digit", "species", "status"}
_QUANTITY_WORDS = {
    "rating", "stars", "score", "quality", "count", "num", "qty", "quantity", "amount", "total", "price", "cost",
    "sales", "units", "age", "years", "months", "days", "hours", "minutes", "visits", "salary", "income", "revenue",
    "counts", "cnt", "speed", "velocity", "mph", "kmh", "knots", "height", "altitude", "weight", "distance",
    "dose", "temperature", "votes", "views", "clicks", "gain", "loss", "balance", "debt", "fee",
}  # fmt: skip
# What adds up over the rows of a period, and what does not.
_TOTAL_WORDS = {
    "sales", "sale", "sold", "units", "qty", "quantity", "amount", "total", "count", "cnt", "revenue", "turnover",
    "demand", "orders", "volume", "visits", "visitors", "views", "clicks", "calls", "trips", "spend", "cost", "profit",
    "consumption", "usage", "kwh", "umsatz", "menge", "sum", "gmv", "spent", "paid",
}  # fmt: skip
_LEVEL_WORDS = {
    "price", "rate", "ratio", "temperature", "temp", "level", "speed", "humidity", "pressure", "percent", "pct", "mean",
    "average", "avg", "median", "score", "rating", "index", "latency", "balance", "stock", "inventory", "occupancy",
}  # fmt: skip
TIMESTAMP_WORDS = {"at", "time", "ts", "epoch", "unix", "created", "updated", "modified"}
YEAR_WORDS = {"year", "yr", "jahr", "annee", "ano", "anno", "jaar"}
MONTH_WORDS = {"month", "monat", "mois", "mes", "mese", "maand"}


def half_width(text: str) -> str:
    """Full-width letters and digits as plain ones. NFKC would also turn 10² into 102."""
    return text if text.isascii() else text.translate(_HALF_WIDTH)


def words(name: str) -> list[str]:
    """`SepalLengthCm` and `sepal length (cm)` both give sepal, length, cm."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name))
    # A combining mark, such as a Hindi vowel sign, is part of its word, though `isalnum` rejects it.
    kept = (char if char.isalnum() or unicodedata.category(char)[0] == "M" else " " for char in spaced.casefold())
    return "".join(kept).split()


def unit_key(unit: str) -> str:
    """The key that all spellings of a unit share."""
    key = unicodedata.normalize("NFKC", unit).casefold().rstrip(".")
    key = _SAME_UNIT.get(key, key)
    return key.removesuffix("s") if len(key) > 2 and "/" not in key else key


def _signs(name: str) -> str:
    """The signs in a name that tell `CD4+` from `CD4-`, or `age<30` from `age>30`, but no hyphen between words."""
    return "".join(_SIGN.findall(unicodedata.normalize("NFKC", name).replace("\N{MINUS SIGN}", "-")))


def _without_separators(name: str) -> str:
    return "".join(words(name)) + _signs(name) or name


def _unit(name: str) -> str | None:
    """The unit that a name carries as a symbol or as its last word, if any."""
    if symbol := next((symbol for symbol in "%$€£" if symbol in name), None):
        return _SAME_UNIT[symbol]
    parts = words(name)
    return _SAME_UNIT.get(parts[-1], parts[-1]) if len(parts) > 1 and parts[-1] in _UNITS else None


def _without_unit(name: str) -> str:
    parts = words(name)
    if len(parts) > 1 and parts[-1] in _UNITS:
        return "".join(parts[:-1]) + _signs(name)
    return re.sub(r"(?<=.{4})(cm|mm|kg)$", "", _without_separators(name))


def _units_agree(first: str, second: str) -> bool:
    """A unit may be left off a name, but never swapped for another."""
    units = (_unit(first), _unit(second))
    return None in units or units[0] == units[1]


def match_names(known: Sequence[str], sent: Sequence[str]) -> list[int | None]:
    """For each known name, its place among the sent ones. Closer spellings are paired first."""
    places: list[int | None] = [None] * len(known)
    unused = set(range(len(sent)))
    for key in (str, str.casefold, _without_separators, _without_unit):
        unmatched = _group((key(known[k]), k) for k, place in enumerate(places) if place is None)
        if not unmatched:
            break
        for spelling, sent_places in _group((key(sent[s]), s) for s in sorted(unused)).items():
            known_places = unmatched.get(spelling, [])
            sent_places = [s for s in sent_places if known_places and _units_agree(known[known_places[0]], sent[s])]
            if len(known_places) != 1 or not sent_places:
                continue
            if len(sent_places) > 1:
                first = sent[sent_places[0]]
                second = sent[sent_places[1]]
                name = known[known_places[0]]
                raise Errors.ambiguous_column(
                    f"Both {first!r} and {second!r} could mean {name!r}. Keep one.", columns=[first, second]
                )
            places[known_places[0]] = sent_places[0]
            unused.remove(sent_places[0])
    return places


def _group(items: Iterable[tuple[str, int]]) -> dict[str, list[int]]:
    groups: dict[str, list[int]] = {}
    for key, item in items:
        groups.setdefault(key, []).append(item)
    return groups


def lookalikes(name: str, others: Iterable[str]) -> list[str]:
    """Those that may be meant for it: with a slip, in another unit, or at another depth."""
    parent, _, own = name.rpartition(".")

    def is_alike(other: str) -> bool:
        other_parent, _, other_own = other[:100].rpartition(".")
        first, second = map(_without_unit, (own, other_own) if parent == other_parent else (name, other[:100]))
        is_slip = sorted(first) == sorted(second) or SequenceMatcher(None, first, second).ratio() >= _LIKE_A_MISSPELLING
        return is_slip or own.casefold() == other_own.casefold()

    return list(filter(is_alike, others))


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


def _is_of(name: str, things: set[str]) -> bool:
    """As `patient`, `PatientID` and `patient_no` are of a patient, and `patient_age` is not."""
    parts = [part for part in words(name) if part not in {*_IDENTIFIER_WORDS, "name", "no", "nr", "number", "code"}]
    return bool(parts) and parts[-1].removesuffix("id") in things


def suggests_subject(name: str) -> bool:
    return _is_of(name, _SUBJECT_WORDS)


def suggests_member(name: str) -> bool:
    return _is_of(name, _MEMBER_WORDS)


def suggests_recurring(name: str) -> bool:
    return _is_of(name, _RECURRING_WORDS)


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


def suggests_total(name: str) -> bool:
    return bool(_TOTAL_WORDS.intersection(words(name))) and not suggests_level(name)


def suggests_level(name: str) -> bool:
    return bool(_LEVEL_WORDS.intersection(words(name))) and "total" not in words(name)
