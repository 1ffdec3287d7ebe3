"""Brings the tables of an earlier format up to the present one."""

from typing import Any

import pandas as pd


def migrated(record: dict[str, Any], tables: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    return tables
