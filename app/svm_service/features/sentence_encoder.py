"""The pretrained sentence encoder behind `embed=true`. The operator names it; a request never does."""

import hashlib
import json
import os
import re
import threading
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, Field

from svm_service.errors import ServiceError, quoted
from svm_service.errors.codes import Errors
from svm_service.limits import usable_cores
from svm_service.schemas.options import DEFAULT_TEXT_ENCODER
from svm_service.svm.arrays import Floats

GRAPHS = ("onnx/model.onnx", "model.onnx")
TOKENIZER = "tokenizer.json"
_DEFAULT_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
_DEFAULT_SHA256 = "0e77ebe9de4c7b21539057b742e38a210f3a01795286e08d7380e899359e2880"
_POOLINGS = {"pooling_mode_mean_tokens": "mean", "pooling_mode_cls_token": "cls"}
_MAX_TOKENS = 512
_TOKENS_AT_ONCE = 2048
_CHARACTERS_PER_TOKEN = 20  # at most, so that a long text can be cut before it is tokenised
_USUAL_TOKENS = 256
_CACHED_TEXTS = 20_000  # training reads the same ones for each fold
_loading = threading.Lock()


class EncoderSettings(BaseModel):
    """How a text becomes a vector."""

    max_tokens: int | None = Field(None, ge=2, le=_MAX_TOKENS)  # None: the tokenizer file's own limit, up to 256
    pooling: Literal["mean", "cls"] = "mean"
    prefix: str = ""
    lower_case: bool = False


class EncoderFiles:
    """`source` is a folder, a name on the hub, or NAME@REVISION."""

    def __init__(self, source: str) -> None:
        self.source = source
        self._is_folder = Path(source).is_dir()
        self.name, _, revision = (source, "", "") if self._is_folder else source.partition("@")
        self.revision = revision or (_DEFAULT_REVISION if source == DEFAULT_TEXT_ENCODER else None)
        # A copy that the hub's client has cached comes first, so that no network is needed.
        for local_only in (True, False):
            tokenizer = self._file(TOKENIZER, local_only)
            graph = tokenizer and next(filter(None, (self._file(name, local_only) for name in GRAPHS)), None)
            if tokenizer and graph:
                self.graph = graph
                self.tokenizer = tokenizer
                self.revision = None if self._is_folder else tokenizer.parent.name  # the cache's folders are commits
                return
        raise Errors.encoder_unavailable(
            f"The text encoder {source!r} is no folder with {TOKENIZER} and {GRAPHS[0]}, and could not be downloaded. "
            "Download its files where there is a network, and set SVM_TEXT_ENCODER to their folder."
        )

    @cached_property
    def sha256(self) -> str:
        with self.graph.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256")
        digest.update(self.tokenizer.read_bytes())
        return digest.hexdigest()

    @cached_property
    def settings(self) -> EncoderSettings:
        """As sentence-transformers would apply the model."""
        if self.sha256 == _DEFAULT_SHA256:
            # This ONNX copy lacks the configuration of its original, sentence-transformers/all-MiniLM-L6-v2.
            return EncoderSettings(max_tokens=256)
        steps = {module["type"].rpartition(".")[2] for module in self._json("modules.json") or ()}
        if others := sorted(steps - {"Transformer", "Pooling", "Normalize"}):
            raise self._unsupported(f"has the steps {quoted(others)}, which the service does not compute")
        if (pooling := self._json("1_Pooling/config.json")) is None:
            raise self._unsupported("has no 1_Pooling/config.json to say how its tokens are pooled")
        modes = [name for name, is_used in pooling.items() if name.startswith("pooling_mode_") and is_used]
        mode = pooling.get("pooling_mode") or (_POOLINGS.get(modes[0]) if len(modes) == 1 else None)
        if mode not in ("mean", "cls") or not pooling.get("include_prompt", True):
            raise self._unsupported("pools its tokens otherwise than by their mean or by the first")
        text = self._json("sentence_bert_config.json") or {}
        longest = text.get("max_seq_length") or (self._json("tokenizer_config.json") or {}).get("model_max_length")
        return EncoderSettings(
            max_tokens=int(min(longest or _MAX_TOKENS, _MAX_TOKENS)),
            pooling=mode,
            prefix=self._prefix(),
            lower_case=text.get("do_lower_case", False),
        )

    def _prefix(self) -> str:
        config = self._json("config_sentence_transformers.json") or {}
        prompts = {name.lower(): text for name, text in (config.get("prompts") or {}).items()}
        prompt = prompts.get("classification") or prompts.get(str(config.get("default_prompt_name")).lower())
        # The E5 models need theirs too, but say so only in their model cards.
        return prompt or "query: " * bool(re.search(r"(?i)(?<![a-z\d])e5[-_](small|base|large)", Path(self.name).name))

    def _json(self, name: str) -> Any:
        path = self._file(name, local_only=True) or self._file(name, local_only=False)
        try:
            return path and json.loads(path.read_bytes())
        except ValueError:
            raise self._unsupported(f"has a {name} that is not JSON") from None

    def _file(self, name: str, local_only: bool) -> Path | None:
        if self._is_folder:
            return Path(self.name, name) if Path(self.name, name).is_file() else None
        from huggingface_hub import hf_hub_download

        try:
            return Path(hf_hub_download(self.name, name, revision=self.revision, local_files_only=local_only))
        except Exception:  # the hub's client raises its HTTP library's errors as well as its own
            return None

    def _unsupported(self, cause: str) -> ServiceError:
        return Errors.encoder_unsupported(
            f"The text encoder {self.source!r} {cause}, so its vectors would be wrong. Set SVM_TEXT_ENCODER to "
            "a model in the layout of sentence-transformers, with an ONNX graph and mean or first-token pooling."
        )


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
        limit = (json.loads(files.tokenizer.read_bytes()).get("truncation") or {}).get("max_length")
        self._usual_tokens = min(limit or _USUAL_TOKENS, _USUAL_TOKENS)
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
        most = settings.max_tokens or self._usual_tokens
        text = settings.prefix + text[: _CHARACTERS_PER_TOKEN * max(most, _USUAL_TOKENS)]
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
