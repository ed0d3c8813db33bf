"""`--hierarchy`: totals of nested groups of series, and coherent forecasts for every level."""
