"""A version's description as JSON, streamed, because W as text can be too large to hold in memory."""

from collections.abc import Iterator

import orjson

from app.model import weights
from app.schemas import Description, Facts, FeatureInfo, Notice, Source
from app.services.served import ServedModel
from app.storage.registry import Version

_MAX_LISTED = 100_000  # columns of a LIBSVM file


def source_of(facts: Facts, found: Version) -> Source:
    """Where a version came from. A model file of format 1 does not name its job, so the registry supplies that."""
    return Source(job=found.job_id) if facts.source == Source() else facts.source


def description_of(served: ServedModel, found: Version, notices: list[Notice]) -> Description:
    """Without W. `notices` are added to the model's own warnings."""
    model = served.model
    features = [
        {"name": name, "type": feature.input_type}
        for feature in model.encoder.features
        for name in feature.inputs[:_MAX_LISTED]
    ]
    return Description(
        **served.identity,
        **dict(model.facts) | {"source": source_of(model.facts, found), "warnings": model.facts.warnings + notices},
        **model.outcome(),
        active=found.active,
        aliases=found.aliases,
        created_at=found.created_at,
        features=[FeatureInfo(**feature) for feature in features],
        pairs=model.answerer.class_pairs,
        **model.task.operating_point,
        importance=served.importance,
        top_terms=served.top_terms,
    )


def describe(served: ServedModel, found: Version, with_weights: bool, notices: list[Notice]) -> Iterator[bytes]:
    """Yield the description's JSON in pieces."""
    model = served.model
    text = description_of(served, found, notices).model_dump_json().encode()
    if not (with_weights and weights.describes_weights(model)):
        yield text
        return
    yield b'%b,%b,"W":' % (text[:-1], orjson.dumps(weights.weight_fields(model))[1:-1])
    opening = b"["
    for block in weights.weight_blocks(model):
        yield opening + orjson.dumps(block, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1]
        opening = b","
    yield b"]}"
