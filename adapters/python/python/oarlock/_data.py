"""Paths and tables as the data of a job."""

import os
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, cast

from . import _native, _settings
from ._errors import InputError, UsageError
from ._settings import Path

if TYPE_CHECKING:
    import pyarrow


class ArrowStream(Protocol):
    """A table of pandas, Polars, PyArrow, DuckDB, or any other library with the Arrow stream interface."""

    def __arrow_c_stream__(self) -> object: ...


class Parsed(Protocol):
    """A `Dataset`."""

    def __oarlock_data__(self) -> _native.Data: ...


Data = Path | Sequence[Path] | ArrowStream | Parsed | Mapping[str, Any]

_ADVICE = {
    "ChunkedArray": "it is one column",
    "Series": "it is one column, or one row: frame.iloc[[0]] is a table",
    "Dataset": "give its files or its table",
    "LazyFrame": "call its collect()",
    "list": "join tables into one, or make one of rows with pyarrow.Table.from_pylist",
    "ndarray": "name its columns in a dict, or use oarlock.sklearn.Classifier",
}


def paths(data: Any) -> list[str] | None:
    """The patterns, if `data` is one or several of them."""
    items = data if isinstance(data, list | tuple) else [data]
    return list(map(_settings.path, items)) if all(isinstance(item, str | os.PathLike) for item in items) else None


def native(data: Any, name: str = "the table") -> _native.Data:
    """Messages call a table `name`."""
    if (patterns := paths(data)) is not None:
        return _native.Data.paths(patterns)
    if hasattr(type(data), "__oarlock_data__"):
        return cast(Parsed, data).__oarlock_data__()
    is_stream = hasattr(data, "__arrow_c_stream__") and not _is_pandas(data) and type(data).__name__ not in _ADVICE
    return _native.Data.table(name, data if is_stream and not _has_polars_nulls(data) else arrow(data))


def arrow(data: Any) -> "pyarrow.Table":
    """Any table as PyArrow's."""
    # It takes a while to import, and the command line never needs it.
    import pyarrow

    try:
        if _is_pandas(data):
            levels = [level for level in data.index.names if level is not None and level not in data.columns]
            columns = [*data.items(), *((level, data.index.get_level_values(level)) for level in levels)]
            return pyarrow.table([_pandas_column(cells) for _, cells in columns], [str(name) for name, _ in columns])
        if _has_polars_nulls(data):
            return data.to_arrow()
        if hasattr(data, "__arrow_c_stream__") and type(data).__name__ not in _ADVICE:
            return pyarrow.RecordBatchReader.from_stream(data).read_all()
        if isinstance(data, Mapping):
            for name in (name for name, cells in data.items() if isinstance(cells, str | int | float | None)):
                raise InputError(f"the column `{name}` is a single value; give a list with one for each row")
            return pyarrow.table({str(name): pyarrow.array(cells, from_pandas=True) for name, cells in data.items()})
    except (pyarrow.ArrowException, OverflowError, TypeError) as cause:
        raise InputError(f"the table cannot be read: {cause}") from cause
    kind = type(data).__name__
    advice = f"; {_ADVICE[kind]}" if kind in _ADVICE else ""
    raise UsageError(
        f"data is a path, a list of paths, a dict of columns or a table with the Arrow stream interface, "
        f"and this {kind} is none of them{advice}"
    )


def _is_pandas(data: object) -> bool:
    return isinstance(data, getattr(sys.modules.get("pandas"), "DataFrame", ()))


def _has_polars_nulls(data: Any) -> bool:
    """Polars streams a column of the type Null with a buffer, which Arrow's specification forbids."""
    is_polars = isinstance(data, getattr(sys.modules.get("polars"), "DataFrame", ()))
    return is_polars and "Null" in str(data.dtypes)


def _pandas_column(cells: Any) -> "pyarrow.Array":
    """What Arrow has no plain type for, such as mixed objects or the intervals of `cut`, is read as its CSV text."""
    import pyarrow

    try:
        array = pyarrow.array(cells, from_pandas=True)
        kind = array.type.value_type if pyarrow.types.is_dictionary(array.type) else array.type
        is_odd = pyarrow.types.is_duration(kind) or pyarrow.types.is_time(kind)
        if not (is_odd or isinstance(kind, pyarrow.BaseExtensionType)):
            return array
    except (pyarrow.ArrowException, OverflowError, TypeError):
        pass
    return pyarrow.array(cells.astype("string"), from_pandas=True)
