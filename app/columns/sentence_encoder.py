"""The pretrained sentence encoder behind `embed=true`. The operator names it; a request never does."""

import hashlib
import os
import threading
from functools import cache
from pathlib import Path

import numpy as np

from app.arrays import Floats
from app.codes.errors import Errors
from app.options import DEFAULT_TEXT_ENCODER

_GRAPHS = ("onnx/model.onnx", "model.onnx")
_TOKENIZER = "tokenizer.json"
_MOST_TOKENS = 256
_TOKENS_AT_ONCE = 2048
_REMEMBERED = 20_000  # texts; training reads the same ones for each fold
_loading = threading.Lock()


class SentenceEncoder:
    def __init__(self, name: str) -> None:
        try:
            import onnxruntime
            from tokenizers import Tokenizer
        except ImportError:
            detail = "embed=true needs the extra `embed` on the server: pip install 'svm-service[embed]'."
            raise Errors.embed_not_installed(detail, options={"embed": "true"}) from None
        self.name = name
        graph, vocabulary = _files(name)
        with graph.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256")
        digest.update(vocabulary.read_bytes())
        self.sha256 = digest.hexdigest()
        self._tokenizer = Tokenizer.from_file(str(vocabulary)).compile()
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        onnxruntime.disable_telemetry_events()
        self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        self._known: dict[str, Floats] = {}
        self.width = self._run([self._tokens("a")]).shape[1]

    def embed(self, texts: list[str]) -> Floats:
        """A unit vector for each text. Texts of one length go together, so padding never changes an answer."""
        known = self._known if len(self._known) < _REMEMBERED else {}
        self._known = known
        by_length: dict[int, list[tuple[str, list[int]]]] = {}
        for text in dict.fromkeys(texts):
            if text not in known:
                tokens = self._tokens(text)
                by_length.setdefault(len(tokens), []).append((text, tokens))
        for length, group in by_length.items():
            step = max(1, _TOKENS_AT_ONCE // length)
            for at in range(0, len(group), step):
                some = dict(group[at : at + step])
                known.update(zip(some, self._run(list(some.values())), strict=True))
        return np.array([known[text] for text in texts], dtype=float).reshape(len(texts), self.width)

    def _tokens(self, text: str) -> list[int]:
        encoding = self._tokenizer.encode(text[: 20 * _MOST_TOKENS])
        tokens = [int(token) for token, used in zip(encoding.ids, encoding.attention_mask, strict=True) if used]
        return tokens if len(tokens) <= _MOST_TOKENS else tokens[: _MOST_TOKENS - 1] + tokens[-1:]

    def _run(self, tokens: list[list[int]]) -> Floats:
        ids = np.array(tokens, dtype=np.int64)
        offered = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        states = self._session.run(None, {given.name: offered[given.name] for given in self._session.get_inputs()})[0]
        vectors = states.mean(axis=1) if states.ndim == 3 else states
        return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))


def current() -> SentenceEncoder:
    with _loading:
        return _load(os.environ.get("SVM_TEXT_ENCODER") or DEFAULT_TEXT_ENCODER)


def matching(name: str, sha256: str) -> SentenceEncoder:
    encoder = current()
    if encoder.sha256 != sha256:
        raise Errors.wrong_encoder(
            f"This version was trained with the text encoder {name!r} (SHA-256 {sha256[:12]}), but the server has "
            f"another ({encoder.sha256[:12]}). Set SVM_TEXT_ENCODER to the first, or train again."
        )
    return encoder


@cache
def _load(name: str) -> SentenceEncoder:
    return SentenceEncoder(name)


def _files(name: str) -> tuple[Path, Path]:
    """The graph and the tokenizer: from a folder, from the hub's local cache, or else downloaded."""
    for local_only in (True, False):
        vocabulary = _file(name, _TOKENIZER, local_only)
        graph = vocabulary and next(filter(None, (_file(name, file, local_only) for file in _GRAPHS)), None)
        if graph and vocabulary:
            return graph, vocabulary
    raise Errors.encoder_unavailable(
        f"The text encoder {name!r} is no folder with {_TOKENIZER} and {_GRAPHS[0]}, and could not be downloaded. "
        "Download those two files where there is a network, and set SVM_TEXT_ENCODER to their folder."
    )


def _file(name: str, file: str, local_only: bool) -> Path | None:
    if Path(name).is_dir():
        return Path(name, file) if Path(name, file).is_file() else None
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(name, file, local_files_only=local_only))
    except Exception:  # the hub's client raises its HTTP library's errors as well as its own
        return None
