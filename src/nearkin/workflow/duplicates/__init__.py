"""Detection of duplicate and near-duplicate rows, without labels.

- `hashing` gives identical rows the same 64-bit hash.
- `chance` decides whether the identical rows of a table are copies, or coincidences of few possible values.
- `descriptors` reduces images and embeddings to short vectors that resizing, compression and rounding barely change.
- `matching` searches the descriptors, and chooses the threshold below which a pair is a near-duplicate.
- `budget` moves large arrays of descriptors to temporary files.
- `detection` combines these into groups within one data set, or into the overlap of a test set with a training set.
"""

from nearkin.workflow.duplicates.detection import DuplicateGroups, Overlap, find_duplicate_groups, find_overlap

__all__ = ["DuplicateGroups", "Overlap", "find_duplicate_groups", "find_overlap"]
