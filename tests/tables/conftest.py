from pathlib import Path

import pytest

import tsformer


@pytest.fixture
def forecast_text():
    """Return a function that saves text as a file and gives its naive forecast."""

    def forecast(text, horizon=2, file_encoding="utf-8", **options):
        Path("data.csv").write_bytes(text.encode(file_encoding))
        return tsformer.forecast("data.csv", horizon, model="naive", **options)

    return forecast
