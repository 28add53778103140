"""A pretrained encoder's files, in a folder or on the model hub, and the settings that they give."""

import hashlib
import json
import re
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from app.codes.errors import Errors
from app.errors import ServiceError, quoted
from app.options import DEFAULT_TEXT_ENCODER

GRAPHS = ("onnx/model.onnx", "model.onnx")
TOKENIZER = "tokenizer.json"
_DEFAULT_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
_DEFAULT_SHA256 = "0e77ebe9de4c7b21539057b742e38a210f3a01795286e08d7380e899359e2880"
_POOLINGS = {"pooling_mode_mean_tokens": "mean", "pooling_mode_cls_token": "cls"}
_MAX_TOKENS = 512


class EncoderSettings(BaseModel):
    """How a text becomes a vector. The defaults are what version 1.1 did with every encoder."""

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
