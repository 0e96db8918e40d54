"""A kd-tree, for rows of low intrinsic dimension."""
