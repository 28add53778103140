"""The pretrained sentence encoder behind `embed=true`. The operator names it; a request never does."""

import json
import os
import threading
from functools import cache
from importlib.util import find_spec

import numpy as np
from pydantic import Field

from app.arrays import Floats
from app.codes.errors import Errors
from app.columns.encoder_files import EncoderFiles, EncoderSettings
from app.machine_limits import usable_cores
from app.options import DEFAULT_TEXT_ENCODER

_TOKENS_AT_ONCE = 2048
_CHARACTERS_PER_TOKEN = 20  # at most, so that a long text can be cut before it is tokenised
_FORMAT_2_TOKENS = 256
_CACHED_TEXTS = 20_000  # training reads the same ones for each fold
_loading = threading.Lock()


class EncoderRecord(EncoderSettings):
    """What a model file stores of its encoder, so that it goes on giving the same vectors."""

    name: str
    sha256: str
    width: int
    revision: str | None = Field(None, pattern=r"^[0-9a-f]{40}$")


class SentenceEncoder:
    def __init__(self, files: EncoderFiles) -> None:
        import onnxruntime
        from tokenizers import Tokenizer

        self.files = files
        tokenizer = Tokenizer.from_file(str(files.tokenizer))
        own_limit = (json.loads(files.tokenizer.read_bytes()).get("truncation") or {}).get("max_length")
        self._format_2_tokens = min(own_limit or _FORMAT_2_TOKENS, _FORMAT_2_TOKENS)
        tokenizer.truncation = None
        tokenizer.padding = None
        self._tokenizer = tokenizer.compile()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = usable_cores()  # by itself it would count the host's, whatever the CPU limit
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        onnxruntime.disable_telemetry_events()
        self._session = onnxruntime.InferenceSession(files.graph, options, providers=["CPUExecutionProvider"])
        self._caches: dict[str, dict[str, Floats]] = {}  # by settings, and then by text

    def record(self) -> EncoderRecord:
        files = self.files
        width = self._run([self._tokens("a", files.settings)], files.settings).shape[1]
        return EncoderRecord(
            **dict(files.settings), name=files.name, sha256=files.sha256, width=width, revision=files.revision
        )

    def embed(self, texts: list[str], record: EncoderRecord) -> Floats:
        """A unit vector for each text. Texts of one length go together, so padding never changes an answer."""
        if sum(map(len, self._caches.copy().values())) >= _CACHED_TEXTS:
            self._caches = {}
        known = self._caches.setdefault(record.model_dump_json(), {})
        by_length: dict[int, list[tuple[str, list[int]]]] = {}
        for text in dict.fromkeys(texts):
            if text not in known:
                tokens = self._tokens(text, record)
                by_length.setdefault(len(tokens), []).append((text, tokens))
        for length, group in by_length.items():
            step = max(1, _TOKENS_AT_ONCE // length)
            for at in range(0, len(group), step):
                some = dict(group[at : at + step])
                known.update(zip(some, self._run(list(some.values()), record), strict=True))
        return np.array([known[text] for text in texts], dtype=float).reshape(len(texts), record.width)

    def _tokens(self, text: str, settings: EncoderSettings) -> list[int]:
        most = settings.max_tokens or self._format_2_tokens
        text = settings.prefix + text[: _CHARACTERS_PER_TOKEN * max(most, _FORMAT_2_TOKENS)]
        tokens = list(map(int, self._tokenizer.encode(text.lower() if settings.lower_case else text).ids))
        return tokens if len(tokens) <= most else tokens[: most - 1] + tokens[-1:]  # the last one marks the end

    def _run(self, tokens: list[list[int]], settings: EncoderSettings) -> Floats:
        ids = np.array(tokens, dtype=np.int64)
        offered = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        vectors = self._session.run(None, {given.name: offered[given.name] for given in self._session.get_inputs()})[0]
        if vectors.ndim == 3:  # one for each token
            vectors = vectors[:, 0] if settings.pooling == "cls" else vectors.mean(axis=1)
        return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))


def current() -> SentenceEncoder:
    """The encoder that SVM_TEXT_ENCODER names."""
    return _loaded(os.environ.get("SVM_TEXT_ENCODER") or DEFAULT_TEXT_ENCODER)


def matching(record: EncoderRecord) -> SentenceEncoder:
    """The encoder that a version was trained with: the current one, or an earlier revision of it."""
    encoder = current()
    if encoder.files.sha256 != record.sha256 and encoder.files.name == record.name and record.revision:
        encoder = _loaded(f"{record.name}@{record.revision}")
    if encoder.files.sha256 != record.sha256:
        raise Errors.wrong_encoder(
            f"This version was trained with the text encoder {record.name!r} (SHA-256 {record.sha256[:12]}), but the "
            f"server has another ({encoder.files.sha256[:12]}). Set SVM_TEXT_ENCODER to the first, or train again."
        )
    return encoder


def _loaded(source: str) -> SentenceEncoder:
    with _loading:
        return _load(source)


@cache
def _load(source: str) -> SentenceEncoder:
    if not all(map(find_spec, ("onnxruntime", "tokenizers"))):
        detail = "embed=true needs the extra `embed` on the server: pip install 'svm-service[embed]'."
        raise Errors.embed_not_installed(detail, options=["embed"])
    return SentenceEncoder(EncoderFiles(source))
