"""What requests carry."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from app.options import DEFAULT_MODEL, LabelOptions, ReadOptions, TrainOptions

VersionNumber = Annotated[int, Field(ge=1, description="A version; by default, the active one.")]
Seconds = Annotated[
    float, Field(ge=0, le=86_400, allow_inf_nan=False, description="Seconds to wait for the job's end.")
]
Cell = float | str | bool | None


class ModelChoice(BaseModel):
    # A mistyped ?model= must not be answered by the default model.
    model_config = ConfigDict(extra="forbid")

    model: str = Field(DEFAULT_MODEL, description="The model's name.")
    version: VersionNumber | None = None


class PredictOptions(ModelChoice, ReadOptions):
    probabilities: bool = Field(False, description="Add each class's probability.")
    explain: bool = Field(False, description="Add each column's contribution; linear models only.")


class AccuracyOptions(ModelChoice, LabelOptions):
    pass


class TrainRequest(TrainOptions):
    wait: Seconds = 0


class Paging(BaseModel):
    limit: int = Field(100, ge=1, le=1000)
    offset: int = Field(0, ge=0, lt=2**31)


class Promotion(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    version: int = Field(ge=1, examples=[1])


class IrisFeatures(BaseModel):
    """One flower, in centimetres. Another model takes its own columns: see /models/{name}/schema."""

    sepal_length: float = Field(examples=[5.1])
    sepal_width: float = Field(examples=[3.5])
    petal_length: float = Field(examples=[1.4])
    petal_width: float = Field(examples=[0.2])


class Vector(BaseModel):
    """One row, in the order of the model's features."""

    features: list[Cell]


class Batch(BaseModel):
    instances: list[dict[str, Cell] | list[Cell]] = Field(min_length=1)


class Tensor(BaseModel):
    name: str
    shape: list[Annotated[int, Field(ge=0, lt=2**31)]] = Field(min_length=1, max_length=2)
    datatype: str
    parameters: dict[str, Any] | None = None
    data: list[Any] | None = None


class WantedOutput(BaseModel):
    name: str
    parameters: dict[str, Any] | None = None


class InferenceRequest(BaseModel):
    id: str | None = None
    parameters: dict[str, Any] | None = None
    inputs: list[Tensor] = Field(min_length=1)
    outputs: list[WantedOutput] | None = None
