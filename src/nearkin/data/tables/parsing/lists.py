"""Columns of numeric lists, such as embeddings, expanded to one column per component."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nearkin.data.tables.parsing.columns import convert_to_numpy, is_numeric_type, is_string_column
from nearkin.runtime.threads import parallel_for

TRANSPOSE_BLOCK_ROWS = 256
_LIST_LITERAL = re.compile(r"\[\s*-?[0-9.][-+0-9.e]*[,\s][-+0-9.e,\s]*[0-9.]\s*\]")


def convert_to_matrix(column: pa.ChunkedArray) -> np.ndarray | None:
    """Return a column of numeric lists of one length, stored or written as "[0.1, 0.2]", as a matrix. Else None."""
    lists = _parse_list_literals(column) if is_string_column(column) else column
    if lists is None or lists.null_count or not _is_numeric_list_type(lists.type):
        return None
    lengths = pc.unique(pc.list_value_length(lists)).to_pylist()
    if len(lengths) != 1 or not lengths[0]:
        return None
    return convert_to_numpy(pc.list_flatten(lists)).reshape(len(lists), -1)


def split_into_columns(matrix: np.ndarray) -> list[pa.ChunkedArray]:
    """Return each column of `matrix` as an Arrow column."""
    transposed = np.empty(matrix.shape[::-1], np.result_type(matrix, np.uint8))

    def transpose_block(start: int, stop: int) -> None:
        transposed[:, start:stop] = matrix[start:stop].T

    parallel_for(transpose_block, len(matrix), TRANSPOSE_BLOCK_ROWS)
    return [pa.chunked_array([values]) for values in transposed]


def _is_numeric_list_type(dtype: pa.DataType) -> bool:
    return pa.types.is_nested(dtype) and hasattr(dtype, "value_type") and is_numeric_type(dtype.value_type)


def _parse_list_literals(column: pa.ChunkedArray) -> pa.ChunkedArray | None:
    if not len(column) or not _LIST_LITERAL.fullmatch(column[0].as_py()):
        return None
    text = pc.ascii_trim(pc.replace_substring(column, ",", " "), "[] \n")
    try:
        return pc.ascii_split_whitespace(text).cast(pa.list_(pa.float64()))
    except pa.ArrowInvalid:
        return None
