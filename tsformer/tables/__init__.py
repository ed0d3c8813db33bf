"""From files and DataFrames to typed columns: timestamps, series ids, targets and covariates."""
