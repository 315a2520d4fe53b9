"""The site's time zone, on a machine in another."""

import os
import time
from datetime import UTC, datetime
from unittest import mock

import pytest

from clinic import scans
from sctnode.clock import site_time, use_time_zone, utc_now
from sctnode.config import load_config
from sctnode.dicom.inherited import new_series
from sctnode.errors import SctnodeError


@pytest.fixture
def configured(tmp_path):
    def load(zone):
        (tmp_path / "node.toml").write_text(f'time_zone = "{zone}"')
        return load_config(tmp_path / "node.toml")

    with mock.patch.dict(os.environ):
        use_time_zone("UTC")
        yield load
    time.tzset()


def test_days_and_written_objects_are_in_the_sites_zone(configured):
    configured("Asia/Kathmandu")
    assert f"{site_time(datetime(2026, 3, 1, 23, tzinfo=UTC)):%d %H:%M}" == "02 04:45"
    series = new_series(scans.planning_ct(1)[0], 1, "sCT", "0")
    written = datetime.strptime(series.SeriesDate + series.SeriesTime + series.TimezoneOffsetFromUTC, "%Y%m%d%H%M%S%z")
    assert series.TimezoneOffsetFromUTC == "+0545" and abs(utc_now() - written).total_seconds() < 600


@pytest.mark.parametrize("zone", ["Europe/Berln", "+02:00", "/etc/passwd", "Europe"])
def test_an_unknown_zone_is_refused_and_not_taken_for_utc(configured, zone):
    with pytest.raises(SctnodeError, match="time_zone: must be a zone"):
        configured(zone)
