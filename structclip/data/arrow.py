"""Convert a batch to Arrow columns and back, for its trip through Ray Data."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from structclip.data.collation import Batch, MicroBatch
from structclip.inputs.images import ImageInputs
from structclip.inputs.prefix_packing import PackedSequences
from structclip.inputs.text_packing import PackedTexts
from structclip.inputs.triple_packing import PackedTriples

# Each named tuple is a struct, and is recognized by its field names.
_STRUCT_TYPES = {
    struct_type._fields: struct_type
    for struct_type in (Batch, MicroBatch, ImageInputs, PackedTexts, PackedSequences, PackedTriples)
}


def encode_batch(batch: Batch) -> pa.Table:
    """Return a table of one row. An array is a struct of its `shape` and its flat `values`."""
    return pa.Table.from_struct_array(_encode(batch))


def decode_batch(table: pa.Table) -> Batch:
    return Batch(*(_decode(table[name][0]) for name in Batch._fields))


def _encode(value: Any) -> pa.Array:
    if value is None:
        return pa.nulls(1)
    if isinstance(value, np.ndarray):
        columns = [_wrap_in_list(pa.array(value.shape, pa.int64())), _wrap_in_list(pa.array(value.ravel()))]
        return pa.StructArray.from_arrays(columns, ["shape", "values"])
    if isinstance(value, list):
        return _wrap_in_list(pa.concat_arrays([_encode(item) for item in value]))
    return pa.StructArray.from_arrays([_encode(item) for item in value], value._fields)


def _wrap_in_list(values: pa.Array) -> pa.Array:
    return pa.LargeListArray.from_arrays([0, len(values)], values)


def _decode(scalar: pa.Scalar) -> Any:
    if not scalar.is_valid:
        return None
    if pa.types.is_large_list(scalar.type):
        return [_decode(item) for item in scalar.values]
    names = tuple(scalar.keys())
    if names == ("shape", "values"):
        return scalar["values"].values.to_numpy(zero_copy_only=False, writable=True).reshape(scalar["shape"].as_py())
    return _STRUCT_TYPES[names](*(_decode(scalar[name]) for name in names))
