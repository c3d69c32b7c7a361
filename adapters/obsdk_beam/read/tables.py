"""What both SDKs' readers share: writing stages and transforms."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Annotated

import msgspec

import obsdk
from obsdk_beam.read import names

Count = Annotated[int, msgspec.Meta(ge=0, lt=2**60)]


@dataclass
class Transform:
    """One transform's totals within one stage."""

    name: str
    own_ns: Counter[str] = field(default_factory=Counter)
    """By bundle or task, and without the time of the transforms that it feeds."""
    elements_in: int | None = None
    elements_out: int | None = None
    after: tuple[str, ...] = ()
    """The transforms of its stage that feed it."""
    cold_ns: int = 0
    """The part of its time in which the JVM was loading classes."""


def write_transforms(app: obsdk.Application, stage_id: str, transforms: list[Transform]) -> None:
    """They get their stage's times from `bound_transforms`: fused transforms take turns, element by element."""
    for order, transform in enumerate(transforms):
        key = obsdk.redact(transform.name)
        id = f"transform:{stage_id}:{key if key == transform.name else order}"
        attributes = {"obsdk.beam.order": order, "obsdk.beam.after": list(map(obsdk.redact, transform.after)) or None}
        named = {"name": names.transform(transform.name), "key": key}
        app.add("span", id=id, parent_id=stage_id, kind="operator", attributes=attributes, **named)
        measures = (
            ("own_time", transform.own_ns.total(), "ns"),
            ("longest_own_time", max(transform.own_ns.values(), default=0), "ns"),
            ("cold_own_time", transform.cold_ns or None, "ns"),
            ("elements_in", transform.elements_in, "count"),
            ("elements_out", transform.elements_out, "count"),
        )
        for name, value, unit in measures:
            if value is not None:
                app.add("measure", subject_id=id, name=name, value=value, unit=unit)


def bound_transforms(app: obsdk.Application) -> None:
    app.sql(
        """update span t set start_ns = s.start_ns, end_ns = s.end_ns from span s
           where s.id = t.parent_id and t.id like 'transform:%'"""
    )


def bound_stages(app: obsdk.Application) -> None:
    """A stage lasts from its first bundle's start to its last one's end."""
    app.sql(
        """update span s set start_ns = b.first, end_ns = b.last, status = b.outcome
           from (select parent_id, min(start_ns) as first, if(count(end_ns) = count(*), max(end_ns), null) as last,
                        arg_max(status, end_ns) as outcome
                 from span where kind = 'task' group by 1) b
           where b.parent_id = s.id"""
    )
    bound_transforms(app)
