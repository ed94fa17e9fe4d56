"""Analysis of a fitted predictor: scores, thresholds, explanations and the HTML report."""
