"""Options inherited through `like`, for a table that lacks a column which the model never used."""

from collections.abc import Sequence

from svm_service.cells.names import match_names
from svm_service.errors import quoted
from svm_service.errors.warnings import unused_notice
from svm_service.schemas.options import COLUMN_LISTS, TrainOptions, joined_list, split_list
from svm_service.tables.table import Table


def without_absent(options: TrainOptions, may_lack: Sequence[str], table: Table) -> TrainOptions:
    """The version still records the options whole, so that such a column is left out again if it comes back."""
    absent = {name for name in may_lack if match_names([name], table.names) == [None]}
    changes = {}
    for option in COLUMN_LISTS:
        text = getattr(options, option)
        names = [text] if text in absent else split_list(text)
        if lacking := [name for name in names if name in absent]:
            changes[option] = joined_list(name for name in names if name not in absent) or None
            if option == "by":
                table.add_notice(unused_notice(["by"], f"this table lacks {quoted(lacking)}, so it has no segments"))
    return options.model_copy(update=changes)
