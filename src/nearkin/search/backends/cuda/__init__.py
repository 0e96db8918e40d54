"""Exact search on a CUDA GPU, with PyTorch for memory and selection and Triton for the kernels.

`encoder` quantizes vectors to int8. `scan` scores all pairs of codes on the tensor cores, whose integer accumulation
is exact by specification. `segment` prunes rows by those scores, and `distances` gives the remaining candidates their
canonical float64 distance. `searcher` adapts this to the `Searcher` protocol, and `verification` checks its first
results against the CPU.

With TRITON_INTERPRET=1, the same kernels run on CPU tensors.

Every module but `availability` loads PyTorch. Other packages import them inside functions, because Python 3.12 ignores
`__lazy_modules__`.
"""
