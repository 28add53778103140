"""A large body is parsed in pieces, and must mean what it would mean whole."""

import json
import random
from unittest.mock import patch

import orjson
import pytest

from svm_service.errors import BadData, TooLarge
from svm_service.scoring import large_json
from svm_service.server.api import bodies as json_body
from svm_service.server.settings import Settings

SETTINGS = Settings()


def random_value(rng, depth=0):
    def text():
        return "".join(rng.choices('a",\\[]{}:é', k=rng.randrange(5)))

    kind = rng.randrange(5 if depth < 4 else 3)
    if kind == 3:
        return [random_value(rng, depth + 1) for _ in range(rng.randrange(6))]
    if kind == 4:
        return {text(): random_value(rng, depth + 1) for _ in range(rng.randrange(6))}
    return [None, rng.randrange(-99, 99), text()][kind]


def whole(value):
    if isinstance(value, large_json.LongList):
        items = [whole(item) for piece in value.pieces() for item in piece]
        assert len(items) == len(value)
        return items
    return {key: whole(item) for key, item in value.items()} if isinstance(value, dict) else value


def in_pieces(body):
    with patch.object(large_json, "LARGE", 40), patch.object(json_body, "LARGE", 40):
        return whole(json_body.parse_json(body, SETTINGS))


def test_pieces_agree_with_a_whole_parse():
    for seed in range(300):
        check(random.Random(seed))


def check(rng):
    rows = [random_value(rng) for _ in range(8)]
    body = json.dumps({"instances": rows}).encode()
    assert in_pieces(body) == {"instances": rows}
    at = rng.randrange(len(body))
    cut = body[:at] + body[at + 1 :]
    try:
        expected = orjson.loads(cut)
    except orjson.JSONDecodeError:
        with pytest.raises((BadData, TooLarge)):  # without a quote, text can look like deep nesting
            in_pieces(cut)
    else:
        assert in_pieces(cut) == expected
