"""A supervised embedding for nearest-neighbor search.

- `encoders` turns input rows into features: piecewise-linear bins for a table, centered values for other vectors.
- `network` maps them through a linear layer and, beside it, one hidden ReLU layer. `training` fits it to the
  leave-one-out loss of softmax-weighted votes in `losses`, which is neighborhood components analysis (NCA).
- For a table, `boosting` fits the gradient-boosted trees of `forest`, whose scores become extra coordinates. They
  capture the sharp thresholds and rare categories that a small network misses.
- `ensemble` trains one network and forest per validation fold and merges them into one `embedding`.
- `validation` chooses the weights of the forest and of the plain columns, and the voting parameters.
"""

from nearkin.features.learned.estimator import LearnedMetric

__all__ = ["LearnedMetric"]
