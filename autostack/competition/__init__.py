"""Kaggle-style competitions: from training, test and sample submission files to a submission."""
