"""Point clouds: Point Transformer, its data, task, predictor and jobs."""
