"""Image classification and regression: the task, the predictor, the metrics and the jobs."""
