"""The macros of templates/, which escape everything that they are given but each other's markup."""

import re
from functools import cache
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup

from obsdk._findings.time_went import abridged
from obsdk._output import verdict
from obsdk._output.pages import assets, cells
from obsdk._output.pages.lanes import TONES
from obsdk._output.pages.values import Link, clean, elapsed, packed, shown, with_unit
from obsdk._text import counted, format_seconds, shorten

_FILES = resources.files("obsdk._output.pages")
_OF_VALUES = (abridged, counted, elapsed, format_seconds, packed, shorten, shown, with_unit)
_OF_REPORTS = (
    verdict.failure_class,
    verdict.headline,
    verdict.place,
    verdict.price,
    verdict.run_title,
    verdict.share_time,
    verdict.unfinished,
)
_ENVIRONMENT = jinja2.Environment(
    # Indentation would show in text that keeps its spaces, and would be much of a large table's size.
    loader=jinja2.FunctionLoader(lambda name: re.sub(r"\n *", "", (_FILES / "templates" / name).read_text("utf-8"))),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    extensions=["jinja2.ext.do"],
    finalize=lambda value: value if isinstance(value, Markup) else clean(str(value)),
)
_ENVIRONMENT.filters |= {function.__name__: function for function in (*_OF_VALUES, *_OF_REPORTS)}
_ENVIRONMENT.globals |= {"assets": assets, "cells": cells, "tones": TONES}
_ENVIRONMENT.tests |= {"link": lambda value: isinstance(value, Link), "script": lambda name: name.endswith(".js")}


@cache
def macros(template: str) -> Any:
    return _ENVIRONMENT.get_template(f"{template}.html").module
