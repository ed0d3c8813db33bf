"""Backtests, their metrics and their reports."""
