"""Image restoration: Restormer, its data, task, predictor and jobs."""
