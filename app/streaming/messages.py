"""What a pass asks of its tasks, and what they find: JSON beside arrays in a NumPy archive. Nothing is pickled."""

import io
from collections.abc import Callable, Iterator
from typing import Any, Literal

import numpy as np
import orjson
from pydantic import BaseModel

from app.arrays import Floats, is_sparse
from app.streaming.sides import Sides
from app.tables.part_files import PartFile

# Runs so many tasks of a request, and yields what each found, in order. It is told their progress.
FanOut = Callable[["Pass", dict[str, Any], Callable[[float], None]], Iterator[bytes]]


class Piece(BaseModel):
    """A part of the table or, of a large Parquet file, some of its row groups."""

    part: PartFile
    number: int  # the part's place in the table
    row_groups: tuple[int, int] | None = None
    size: int


class Pass(BaseModel):
    kind: Literal["survey", "count", "band", "products", "score"]
    tasks: list[list[Piece]]
    options: dict[str, Any]  # the job's
    header: list[str] | None  # the first part's, by which those of the others are known
    sides: Sides
    number: int = 0  # it seeds what is drawn at random
    most: int = 0  # rows that all tasks of a survey together may keep
    outputs: list[int] = []
    C: float = 1.0

    @property
    def task_shares(self) -> Floats:
        """Of the table's bytes."""
        sizes = np.array([sum(piece.size for piece in task) for task in self.tasks])
        return np.asarray(sizes / sizes.sum())


def pack(content: Any) -> bytes:
    """`content` is JSON in which any value may be bytes, an array or a sparse matrix."""
    arrays: dict[str, Any] = {}

    def set_aside(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, bytes):
            return {"$bytes": np.frombuffer(value, np.uint8)}
        if is_sparse(value):
            return {"$sparse": [value.data, value.indices, value.indptr, value.shape]}
        arrays[name := f"array{len(arrays)}"] = value
        return {"$array": name}

    text = orjson.dumps(content, set_aside)
    np.savez(file := io.BytesIO(), allow_pickle=False, manifest=np.frombuffer(text, np.uint8), **arrays)
    return file.getvalue()


def unpack(packed: bytes) -> Any:
    with np.load(io.BytesIO(packed), allow_pickle=False) as archive:

        def restored(value: Any) -> Any:
            if isinstance(value, list):
                return list(map(restored, value)) if value and isinstance(value[0], dict) else value
            if not isinstance(value, dict):
                return value
            if "$array" in value:
                return archive[value["$array"]]
            if "$bytes" in value:
                return restored(value["$bytes"]).tobytes()
            if "$sparse" in value:
                from scipy.sparse import csr_array

                *parts, shape = restored(value["$sparse"])
                return csr_array(tuple(parts), shape=tuple(shape))
            return {name: restored(item) for name, item in value.items()}

        return restored(orjson.loads(archive["manifest"].tobytes()))
