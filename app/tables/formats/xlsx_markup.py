"""What calamine does not tell of a workbook: a sheet's extent, its percent formats, and formulas with no value.

A sheet's XML is searched with patterns, because parsing it in Python would cost ten times the whole reading.
"""

import posixpath
import re
import zipfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree import ElementTree

from app.settings import MB

Marked = dict[int, list[int]]  # for each row, counted from 1, some of its columns, counted from 0

_CELL = rb"<(?:\w+:)?c\b"
_FILLED_CELL = re.compile(_CELL + rb'[^>]*? r="([A-Z]+)(\d+)"[^>]*(?<!/)>')
_FORMULA_TAG = re.compile(rb"f[ >/](?:(?<=<f.)|(?<=:f.))")  # begins with a letter, which is quicker to search for
_FORMULA_CELL = re.compile(
    _CELL
    + rb'(?=[^>]*? r="([A-Z]+)(\d+)")([^>]*)>\s*<(?:\w+:)?f\b(?:[^>]*/>|[^>]*>[^<]*<[^>]*>)\s*(?:<(?:\w+:)?v>([^<]*))?'
)
_BUILT_IN_PERCENTS = {"9", "10"}
_LITERAL_IN_FORMAT = re.compile(r'"[^"]*"|\\.|_.|\[[^\]]*\]')
_LONGEST_ROW = 16 * MB


def bounding_box_cells(archive: zipfile.ZipFile, path: str) -> int:
    """The number of cells in the rectangle from A1 to a sheet's last filled row and column."""
    rows = columns = 0
    for piece in _pieces(archive, path):
        if found := _FILLED_CELL.findall(piece):
            letters, numbers = zip(*found, strict=True)
            columns = max(columns, 1 + _column_of(max(set(letters), key=lambda name: (len(name), name))))
            rows = max(rows, *(int(number[:12]) for number in set(numbers)))
    return rows * columns


class Markup(NamedTuple):
    percents: Marked
    uncalculated: Marked  # formulas that have no value
    zero_columns: list[int]  # whose formulas all give 0, which a spreadsheet may have kept without calculating


def read_markup(archive: zipfile.ZipFile, sheet_name: str) -> Markup:
    workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    styles = b"|".join(_percent_styles(archive))
    percent_cell = re.compile(_CELL + rb'(?=[^>]* s="(?:%s)")[^>]* r="([A-Z]+)(\d+)"' % styles)
    # XlsxWriter stores 0 for every formula, and asks for them all to be calculated when the file is opened.
    zero_is_a_stand_in = any(tag.get("fullCalcOnLoad") in ("1", "true") for tag in workbook.iterfind("{*}calcPr"))
    percents: Marked = defaultdict(list)
    valueless: dict[bytes, list[int]] = defaultdict(list)
    values: dict[bytes, Counter[bool]] = defaultdict(Counter)  # by whether they are 0
    for piece in _pieces(archive, _sheet_path(archive, workbook, sheet_name)):
        for letters, row in percent_cell.findall(piece) if styles else ():
            percents[int(row)].append(_column_of(letters))
        for letters, row, attributes, value in _FORMULA_CELL.findall(piece) if _FORMULA_TAG.search(piece) else ():
            if (value == b"0" and zero_is_a_stand_in) or not (value or b't="str"' in attributes):
                valueless[letters].append(int(row))
            else:
                values[letters][value == b"0"] += 1
    uncalculated: Marked = defaultdict(list)
    for letters in valueless.keys() - values.keys():
        for row in valueless[letters]:
            uncalculated[row].append(_column_of(letters))
    zeros = [_column_of(letters) for letters, counts in values.items() if counts[True] > 1 and not counts[False]]
    return Markup(percents, uncalculated, zeros)


def _sheet_path(archive: zipfile.ZipFile, workbook: ElementTree.Element, name: str) -> str:
    sheets = {sheet.get("name"): sheet for sheet in workbook.iterfind("{*}sheets/{*}sheet")}
    ids = [value for key, value in sheets[name].items() if key.endswith("}id")]
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {link.get("Id"): link.get("Target", "") for link in links}
    return posixpath.normpath(posixpath.join("/xl", targets[ids[0]])).lstrip("/")


def _percent_styles(archive: zipfile.ZipFile) -> list[bytes]:
    if "xl/styles.xml" not in archive.namelist():
        return []
    styles = ElementTree.fromstring(archive.read("xl/styles.xml"))
    formats = {tag.get("numFmtId"): tag.get("formatCode", "") for tag in styles.iterfind("{*}numFmts/{*}numFmt")}
    percents = _BUILT_IN_PERCENTS | {key for key, code in formats.items() if "%" in _LITERAL_IN_FORMAT.sub("", code)}
    return [b"%d" % k for k, tag in enumerate(styles.iterfind("{*}cellXfs/{*}xf")) if tag.get("numFmtId") in percents]


def _pieces(archive: zipfile.ZipFile, path: str) -> Iterator[bytes]:
    """A sheet's XML, cut between rows."""
    rest = b""
    with archive.open(path) as sheet:
        while more := sheet.read(MB // 4):
            rest += more
            end = rest.rfind(b"row>", -len(more) - 4) + 1 or (len(rest) if len(rest) > _LONGEST_ROW else 0)
            yield rest[:end]
            rest = rest[end:]
    yield rest


def _column_of(letters: bytes) -> int:
    return int(sum((letter - 64) * 26**k for k, letter in enumerate(reversed(letters[:8])))) - 1
