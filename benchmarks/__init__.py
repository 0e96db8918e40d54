"""Timings of nearkin and its peers. Run `python -m benchmarks --help`.

Some peers run in a separate Python 3.14 environment (see `processes`). The modules that they import, namely
`contenders`, `definitions`, `grid`, `measurement`, `processes` and `synthetic`, must work there without nearkin.
"""
