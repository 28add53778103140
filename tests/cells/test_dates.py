from datetime import UTC, datetime

import pytest

from svm_service.cells import dates


@pytest.mark.parametrize(
    "cell",
    [
        "2024-03-15T14:30:00", "2024-03-15T16:30+02:00", "2024-03-15 14:30 UTC", "15/03/2024 14:30", "3/15/24 2:30 PM",
        "15.03.2024 14:30 Uhr", "Fri, 15 Mar 2024 09:30:00 -0500", "March 15th, 2024 at 2:30pm", "15. März 2024 14:30",
        "15 de marzo de 2024 14:30", "2024年3月15日 14:30", "Fri Mar 15 10:30:00 EDT 2024", "15-Mar-24 14:30",
        "2024/3/15 14:30", 1710513000, 1710513000000, 45366.604166666664, datetime(2024, 3, 15, 14, 30),
    ],
)  # fmt: skip
def test_spellings_of_one_moment(cell):
    assert dates.parse(cell, dates.Reading()) == datetime(2024, 3, 15, 14, 30, tzinfo=UTC).timestamp()


@pytest.mark.parametrize("cell", ["Marketing 12", "3-5", "12.5", "31/31/2024", "1.2.3", "room 12", "May"])
def test_what_is_no_date(cell):
    assert not dates.is_date(cell)


def test_a_month_and_a_long_number_are_no_date():
    assert not dates.is_date("March 2020 #40012345678")


def test_a_server_logs_time():
    assert (
        dates.parse("[15/Mar/2024:15:30:00 +0100]", dates.Reading())
        == datetime(2024, 3, 15, 14, 30, tzinfo=UTC).timestamp()
    )


def test_a_month_before_a_comma_is_no_weekday_and_a_minute_has_no_99_seconds():
    assert dates.iso_text(dates.parse("March, 2020", dates.Reading())) == "2020-03-01"
    assert dates.iso_text(dates.parse("mar, 3 mars 2020", dates.Reading())) == "2020-03-03"
    assert not dates.is_date("2020-03-03 10:00:99")
