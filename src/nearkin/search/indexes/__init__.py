"""The public index classes, and the row storage, ids, groups and query batching behind them."""
