"""Conversion between pandas and the other data frames that narwhals supports, such as polars and Arrow."""

import os
from typing import Any

import pandas as pd
import pyarrow as pa


def is_foreign_frame(source: object) -> bool:
    """Return whether `source` is an eager data frame of a library other than pandas."""
    if isinstance(source, pd.DataFrame | pd.Series | str | os.PathLike):
        return False
    import narwhals as nw

    return nw.dependencies.is_into_dataframe(source)


def convert_to_pandas(frame: Any) -> pd.DataFrame:
    """Convert a foreign frame. Integers with nulls stay integers."""
    import narwhals as nw

    table = nw.from_native(frame, eager_only=True).to_arrow()
    return table.to_pandas(types_mapper=lambda dtype: None if pa.types.is_dictionary(dtype) else pd.ArrowDtype(dtype))


def match_frame_type(result: pd.DataFrame, source: object) -> Any:
    """Return `result` in the library of `source` if that is a foreign frame, and otherwise unchanged.

    Id and time columns get the dtype that they have in `source`, so that the result can be joined to it.
    """
    if not is_foreign_frame(source):
        return result
    import narwhals as nw

    original = nw.from_native(source, eager_only=True)  # type: ignore[call-overload]
    table = pa.Table.from_pandas(result, preserve_index=False).replace_schema_metadata()
    converted = nw.from_arrow(table, backend=nw.get_native_namespace(original))
    temporal = [dtype for dtype in original.schema.values() if dtype in (nw.Date, nw.Datetime)]
    enums = {tuple(dtype.categories): dtype for dtype in original.schema.values() if dtype == nw.Enum}
    dtypes: dict[str, Any] = {}
    for name, column in result.items():
        if isinstance(column.dtype, pd.CategoricalDtype) and tuple(column.cat.categories) in enums:
            dtypes[name] = enums[tuple(column.cat.categories)]
        elif column.dtype.kind == "M" and len(temporal) == 1:
            is_date = temporal[0] == nw.Date and pd.DatetimeIndex(column).is_normalized
            if is_date or getattr(temporal[0], "time_zone", "") == (column.dt.tz and str(column.dt.tz)):
                dtypes[name] = temporal[0]
    return converted.with_columns(nw.col(name).cast(dtype) for name, dtype in dtypes.items()).to_native()
