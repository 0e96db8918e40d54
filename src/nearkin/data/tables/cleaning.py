"""The steps that apply to a `RawTable` of any format before its columns are interpreted."""

from dataclasses import replace

import pyarrow as pa

from nearkin.data.tables.parsing.lists import convert_to_matrix, split_into_columns
from nearkin.data.tables.parsing.missing import clear_missing_values
from nearkin.data.tables.raw_table import RawTable, ReadRequest


def clean_table(table: RawTable, request: ReadRequest) -> RawTable:
    """Blank the additional missing values, and expand each list column to one column per component."""
    na_values = (*request.options.na_values, *(request.schema.na_values if request.schema else ()))
    if na_values:
        table = replace(table, columns=[clear_missing_values(column, na_values) for column in table.columns])
    return _expand_list_columns(table, request)


def _expand_list_columns(table: RawTable, request: ReadRequest) -> RawTable:
    if not table.header or not len(table):
        return table
    training_names = {column.name for column in request.schema.columns} if request.schema else set()
    header = []
    columns: list[pa.ChunkedArray] = []
    metadata = {}
    for index, (name, column) in enumerate(zip(table.header, table.columns, strict=True)):
        matrix = convert_to_matrix(column) if not training_names or f"{name}[0]" in training_names else None
        if matrix is None:
            metadata[len(columns)] = table.get_metadata(index)
            header.append(name)
            columns.append(column)
        else:
            header += [f"{name}[{component}]" for component in range(matrix.shape[1])]
            columns += split_into_columns(matrix)
    return table if header == table.header else replace(table, header=header, columns=columns, metadata=metadata)
