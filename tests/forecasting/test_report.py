import numpy as np
import pandas as pd
import pytest

import tsformer


def read_numbers(page, selector):
    return [float(text.replace(",", "").rstrip("%")) for text in page.locator(selector).all_inner_texts()]


def test_the_report_stays_usable_at_10000_series_and_keeps_ids_as_text(visit):
    names = ["</script><b>x</b>", *(f"shop {number}" for number in range(9999))]
    index = pd.MultiIndex.from_product([names, pd.date_range("2022", periods=20)], names=["shop", "date"])
    sales = np.random.default_rng(0).gamma(9, size=len(index)) + 1000 * (np.arange(len(index)) < 20)
    data = pd.DataFrame({"sales": sales}, index).drop(index[25])
    tsformer.forecast(data, 5, model="naive", report="report.html")
    page = visit("report.html")
    assert page.locator("#series figure").count() == 12 and page.locator("#by-step path").count() == 2
    assert page.locator("#series b").first.inner_text() == page.locator("#largest td").first.inner_text() == names[0]
    assert "1 of 200,000 steps" in page.inner_text("body")
    page.click("#forward")
    assert page.inner_text("#position") == "13 to 24 of 10000"
    page.select_option("#order", "missing")
    assert page.locator("#series b").first.inner_text() == "shop 0"
    page.fill("#search", "SHOP 4321")
    assert page.locator("#series b").all_inner_texts() == ["shop 4321"]


def test_the_report_leads_with_the_verdict_and_the_totals_and_shows_the_numbers(visit, stores):
    table = tsformer.forecast(stores, 7, hierarchy=["region", "store"], report="report.html")
    _, rows = tsformer.backtest(stores, 7, hierarchy=["region", "store"], return_predictions=True)
    rows = rows[~rows["unique_id"].str.contains("Total")]
    wape = (rows["y"] - rows["patchtst"]).abs().sum() / rows["y"].sum()
    page = visit("report.html")
    assert f"patchtst beat the baselines: its error (WAPE) was {wape:.1%}" in page.inner_text("#verdict")
    assert read_numbers(page, "#totals td:nth-child(3)") == pytest.approx([table["mean"][:7].sum()], abs=0.5)
    assert page.locator("#largest td").first.inner_text() == "west / 3"
    assert page.locator("#series b").first.inner_text() == "Total / Total"
    actual = read_numbers(page, "#series figure:first-child td:nth-child(2)")
    assert actual == pytest.approx(table["forecast"][:7].tolist(), abs=0.01)


def test_the_verdict_says_when_a_baseline_is_better(visit, weekly_pattern):
    tsformer.backtest(weekly_pattern[0], 7, model="naive", report="report.html")
    assert "naive did not beat" in visit("report.html").inner_text("#verdict")


@pytest.mark.parametrize(
    ("job", "row_count", "cumulative"),
    [("backtest", 200, False), ("backtest", 60, True), ("forecast", 60, True), ("forecast", 1, False)],
)
def test_every_report_opens(visit, weekly_pattern, job, row_count, cumulative):
    getattr(tsformer, job)(weekly_pattern[0][:row_count], 7, cumulative=cumulative, report="report.html")
    page = visit("report.html")
    assert page.locator("#series path").count() == 3
    assert page.locator("#scores td:first-child").count() == 3 * (row_count > 1)
    assert "NaN" not in page.locator("#series").inner_html()
