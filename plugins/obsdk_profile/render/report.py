"""The profile's panel in the HTML report."""

from dataclasses import replace

import obsdk
from obsdk_profile._build import build, build_each
from obsdk_profile._selection import STANDALONE, Selection, choose_kind
from obsdk_profile.render import flame

_MOST_STAGES = 25
_LEAST_SHARE = 0.002


def panels(app: obsdk.Application) -> list[obsdk.Panel]:
    whole = Selection(app, "whole run", choose_kind(app))
    overall = build(whole)
    panel = obsdk.Panel("Profile").text(" ".join(overall.notes))
    stages, profiles = build_each(whole, "stage"), [overall]
    if stages and app.has("critical_path") and app.framework != STANDALONE:
        profiles.append(build(replace(whole, title="critical path", critical_path=True)))
    blamed = {finding.span_id for finding in app.findings}
    ranked = sorted(stages, key=lambda span_id: (span_id not in blamed, -stages[span_id].total))
    span_ids = {stages[span_id].title: span_id for span_id in ranked[:_MOST_STAGES]}
    stacks = {profile.title: profile.stacks for profile in (*profiles, *map(stages.__getitem__, span_ids.values()))}
    panel.flames(stacks, unit=flame.UNITS[overall.unit], span_ids=span_ids, least_share=_LEAST_SHARE)
    if len(ranked) > _MOST_STAGES:
        panel.text(f"For the other {len(ranked) - _MOST_STAGES:,} stages, run `obsdk profile --split stage`.")
    rows = [(m.name, m.own / overall.total, m.total / overall.total) for m in overall.methods()[:15]]
    units = {"Self": "ratio", "Total": "ratio"}
    return [panel.table(("Method", "Self", "Total"), rows, title="In the whole run", units=units, bar="Self")]
