"""The tree builder that ID3, C4.5 and CART share.

The builder grows one level of nodes at a time, so each feature is read as one stream and nothing recurses:

1. `presort` prepares each feature once, as histogram bins or as a sorted list.
2. `splitters` and `subsets` find the best split of every (feature, node) pair, with features spread over threads.
   They read a node's values in ascending order through `columns`, and score splits with `criteria`.
3. `selection` picks each node's best feature.
4. `partition` assigns the rows to the children, and builds the next level.

`builder` runs this loop and allocates all memory, between kernel calls. `level` defines the structures that the
kernels share.
"""
