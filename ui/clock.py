"""Every time on a page is in one zone, the browser's, and the page names it."""

from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import streamlit as st


def zone() -> tzinfo:
    try:
        return ZoneInfo(st.context.timezone or "")
    except (ZoneInfoNotFoundError, ValueError):
        return UTC


def spell_time(moment: datetime, pattern: str = "%Y-%m-%d %H:%M:%S") -> str:
    return moment.astimezone(zone()).strftime(pattern)


def for_chart(moment: datetime) -> datetime:
    """Return what the zone's clocks show, marked as UTC, so that a chart with a UTC scale does not move it."""
    return moment.astimezone(zone()).replace(tzinfo=UTC)


def name_zone() -> None:
    st.caption(f"Times are in {zone()}.")  # It is a name from the system's own list.
