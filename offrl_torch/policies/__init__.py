"""Policies as methods see them: those in training, and the target policy of an estimator."""
