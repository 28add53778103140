"""What a user may ask of reading and training."""

import csv
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from app.errors import BadData

NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$"
DEFAULT_MODEL, DEFAULT_URL = "default", "http://127.0.0.1:8000"
_SEPARATOR_NAMES = {
    "comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "pipe": "|", "space": " ", "whitespace": " ",
}  # fmt: skip


class ReadOptions(BaseModel):
    """Overrides for what is otherwise inferred from the file."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    delimiter: str | None = Field(
        None, description="One character, or comma, semicolon, tab, pipe or space (runs of spaces)."
    )
    decimal: Literal[".", ","] | None = Field(None, description="The decimal mark.")
    header: bool | None = Field(None, description="Whether the first row names the columns.")
    encoding: str | None = Field(None, description="A text encoding, such as utf-8 or cp1252.")

    @field_validator("delimiter")
    @classmethod
    def _one_character(cls, value: str | None) -> str | None:
        if value is not None:
            value = _SEPARATOR_NAMES.get(value.lower(), value)
            if len(value) != 1 or not value.isascii() or value.isalnum() or value in "\"'\r\n\0":
                raise ValueError("give one punctuation character, or comma, semicolon, tab, pipe or space")
        return value

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, value: str | None) -> str | None:
        try:
            "a".encode("utf-8" if value is None else value)
        except (LookupError, ValueError):
            raise ValueError("not a known text encoding; try utf-8, utf-16 or cp1252") from None
        return value


class LabelOptions(ReadOptions):
    target: str | None = Field(None, description="The label column, by name or 1-based position.")


class ColumnOptions(LabelOptions):
    features: str | None = Field(None, description="Comma-separated columns to use; no others are.")
    ignore: str | None = Field(None, description="Comma-separated columns to leave out.")
    categorical: str | None = Field(None, description="Comma-separated columns to treat as categories.")


class TrainOptions(ColumnOptions):
    model: str = Field(DEFAULT_MODEL, pattern=NAME_PATTERN, description="The name to store it under.")
    kernel: Literal["linear", "rbf", "poly", "auto"] = Field("linear", description="auto tunes across linear and RBF.")
    C: float = Field(1.0, ge=1e-12, le=1e12, description="The cost of a row inside the margin.")
    gamma: Literal["scale", "auto"] | Annotated[float, Field(gt=0, le=1e12)] = Field(
        "scale", description="Kernel width: a number, scale or auto, as in scikit-learn."
    )
    degree: int = Field(3, ge=1, le=10, description="The polynomial kernel's degree.")
    coef0: float = Field(0.0, ge=0, le=1e6, description="The polynomial kernel's constant.")
    solver: Literal["auto", "smo", "newton", "step-search"] = Field(
        "auto", description="newton and step-search are linear only."
    )
    scale: Literal["standard", "minmax", "none"] = Field(
        "standard", description="How number columns are scaled; fitted on the training rows."
    )
    class_weight: Literal["none", "balanced"] = Field("none", description="balanced makes every class count the same.")
    test_size: float = Field(0.2, ge=0, lt=1, description="The held-out share; 0 trains on every row.")
    seed: int = Field(0, ge=0, lt=2**32, description="Seeds the split and the folds.")
    folds: int | None = Field(None, ge=2, le=100, description="Also report k-fold accuracy.")
    tune: bool = Field(False, description="Choose C, and gamma, by cross-validation.")
    calibrate: bool = Field(True, description="Fit probabilities.")
    tolerance: float | None = Field(
        None, ge=1e-12, lt=1, description="The relative duality gap to reach: 1e-6 linear, else 1e-4."
    )
    time_limit: float = Field(3600, gt=0, le=1e7, description="Seconds after which the job fails.")
    activate: Literal["always", "never", "if_better"] = Field(
        "always", description="Whether the new version starts to serve."
    )

    @field_validator("kernel", "solver", "scale", "class_weight", "activate", "gamma", mode="before")
    @classmethod
    def _any_case(cls, value: Any) -> Any:
        return value.strip().lower() if isinstance(value, str) else value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.solver in ("newton", "step-search") and self.kernel != "linear":
            raise ValueError(f"solver={self.solver} needs kernel=linear; use solver=auto")
        if self.solver == "step-search" and self.tune:
            raise ValueError("solver=step-search has no C to tune; use solver=auto")
        return self


def split_list(text: str | None) -> list[str]:
    """A comma-separated option. A name that holds a comma goes in double quotes."""
    rows = csv.reader((text or "").splitlines(), skipinitialspace=True)
    try:
        return [item.strip() for row in rows for item in row if item.strip()]
    except csv.Error as error:
        raise BadData("invalid_option", f"A list of columns cannot be read: {error}.") from None
