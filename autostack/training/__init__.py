"""Training: the per-layer model search, cross-validation, blending, and the worker pool.

Read `api.fit`, `trainer.StackTrainer.fit`, `search.LayerSearch.run` and `fold.fit_fold` in that
order to follow a fit from the table to a learner.
"""
