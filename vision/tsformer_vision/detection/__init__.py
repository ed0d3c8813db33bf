"""Object detection: DETR and Deformable DETR, their data, task, predictor and jobs."""
