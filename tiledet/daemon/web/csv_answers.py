"""Answers as CSV, which a spreadsheet opens with the right letters, and with users' names as text."""

import csv
import io
from collections.abc import Iterable
from datetime import datetime
from typing import Literal

from aiohttp import web

from tiledet.daemon.web.routing import read_parameter
from tiledet.wording import keep_as_text


def wants_csv(request: web.Request) -> bool:
    form = read_parameter(request, "format", Literal["json", "csv"], "json or csv")
    return bool(form == "csv") if form else "text/csv" in request.headers.get("Accept", "")


def make_headers(name: str) -> dict[str, str]:
    disposition = f'attachment; filename="tiledet-{name}.csv"'
    return {"Content-Type": "text/csv; charset=utf-8", "Content-Disposition": disposition}


def write_heading(columns: Iterable[str]) -> bytes:
    return write_rows([columns], "utf-8-sig")  # without the mark, Excel reads the local code page


def write_rows(rows: Iterable[Iterable[object]], encoding: str = "utf-8") -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(
        [keep_as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    return text.getvalue().encode(encoding, "backslashreplace")


def write_time(timestamp: float) -> str:
    """By this machine's clock, with its offset from UTC."""
    return datetime.fromtimestamp(timestamp).astimezone().isoformat("T", "seconds")
