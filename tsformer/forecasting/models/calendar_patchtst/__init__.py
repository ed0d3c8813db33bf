"""The pretrained forecaster: closed-form forecasts of a series, and a network that mixes and corrects them.

Shapes: B series, T past steps, Q queried future steps, M = T + Q, C covariates, V = 2 views, G guides.
"""
