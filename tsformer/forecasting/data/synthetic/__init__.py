"""Synthetic series with calendars, holidays and covariates, sampled in batches on any device.

Components are in units of the noise. Each strength spans orders of magnitude and is often zero, so a network must
infer from the history which components a series has.
"""
