"""Phrases that the findings share."""

from typing import Any

import obsdk
from obsdk_kafka.read.groups import job_id

_TOPICS = """
select topic from kafka_ownership where group_id = $1 union select topic from kafka_lag where group_id = $1 order by 1
"""


def about(group: str) -> dict[str, Any]:
    """The fields that tie a cause to its group."""
    return {"span_id": job_id(group), "operator": obsdk.Operator(group, group)}


def group_on(app: obsdk.Application, group: str) -> str:
    topics = [topic for (topic,) in app.sql(_TOPICS, group)]
    return f"group {group} on {obsdk.listed(topics, 2)}" if topics else f"group {group}"
