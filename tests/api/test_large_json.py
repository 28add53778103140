"""A large body is parsed in pieces, and must mean what it would mean whole."""

import json
from unittest.mock import patch

import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.api import json_body
from app.errors import BadData
from app.services import large_json
from app.settings import Settings

SETTINGS = Settings()
TEXTS = st.text('a",\\[]{}:é', max_size=4)
VALUES = st.recursive(
    st.none() | st.integers(-99, 99) | TEXTS,
    lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner),
    max_leaves=40,
)


def whole(value):
    if isinstance(value, large_json.LongList):
        items = [whole(item) for piece in value.pieces() for item in piece]
        assert len(items) == len(value)
        return items
    return {key: whole(item) for key, item in value.items()} if isinstance(value, dict) else value


def in_pieces(body):
    with patch.object(large_json, "LARGE", 40), patch.object(json_body, "LARGE", 40):
        return whole(json_body.parse_json(body, SETTINGS))


@given(st.lists(VALUES, min_size=3), st.data())
def test_pieces_agree_with_a_whole_parse(rows, data):
    body = json.dumps({"instances": rows}).encode()
    assert in_pieces(body) == {"instances": rows}
    at = data.draw(st.integers(0, len(body) - 1))
    cut = body[:at] + body[at + 1 :]
    try:
        expected = orjson.loads(cut)
    except orjson.JSONDecodeError:
        with pytest.raises(BadData):
            in_pieces(cut)
    else:
        assert in_pieces(cut) == expected
