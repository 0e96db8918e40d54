"""Row filters on the device."""

from typing import NamedTuple, Self

import numpy as np
import torch

from nearkin.search.backends.cuda.device import copy_to_device
from nearkin.search.selection.filters import RowFilter


class DeviceFilter(NamedTuple):
    """The fields of `RowFilter` as tensors. None disables a condition."""

    mask: torch.Tensor | None
    row_groups: torch.Tensor | None
    query_groups: torch.Tensor | None
    requires_same_group: bool
    excluded_rows: torch.Tensor | None

    @classmethod
    def from_row_filter(cls, row_filter: RowFilter, padded_row_count: int, device: torch.device) -> Self:
        """Copy a filter to `device`, and pad its per-row arrays with zeros."""

        def copy_array(values: np.ndarray, dtype: torch.dtype, length: int | None = None) -> torch.Tensor | None:
            if not len(values):
                return None
            tensor = copy_to_device(values, device).to(dtype)
            return tensor if length is None else torch.nn.functional.pad(tensor, (0, length - len(values)))

        return cls(
            mask=copy_array(row_filter.mask, torch.bool, padded_row_count),
            row_groups=copy_array(row_filter.row_groups, torch.int32, padded_row_count),
            query_groups=copy_array(row_filter.query_groups, torch.int32),
            requires_same_group=bool(row_filter.requires_same_group),
            excluded_rows=copy_array(row_filter.excluded_rows, torch.int64),
        )

    @property
    def depends_on_query(self) -> bool:
        """Whether any condition other than the mask is enabled."""
        return self.query_groups is not None or self.excluded_rows is not None

    def select_queries(self, selection: slice | torch.Tensor) -> Self:
        """Return the filter for some of the queries."""
        return self._replace(
            query_groups=None if self.query_groups is None else self.query_groups[selection],
            excluded_rows=None if self.excluded_rows is None else self.excluded_rows[selection],
        )

    def compute_eligibility(self, query_indices: torch.Tensor, row_indices: torch.Tensor) -> torch.Tensor:
        """Return whether each row may be a neighbor of each query. The two arguments broadcast."""
        shape = torch.broadcast_shapes(query_indices.shape, row_indices.shape)
        eligibility = torch.ones(shape, dtype=torch.bool, device=row_indices.device)
        if self.mask is not None:
            eligibility &= self.mask[row_indices]
        if self.query_groups is not None and self.row_groups is not None:
            is_same_group = self.row_groups[row_indices] == self.query_groups[query_indices]
            eligibility &= is_same_group if self.requires_same_group else ~is_same_group
        if self.excluded_rows is not None:
            eligibility &= self.excluded_rows[query_indices] != row_indices
        return eligibility
