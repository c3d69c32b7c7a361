"""Spans that waited in a file arrive as if they had been sent at once."""

import pytest

import obsdk
from support import otlp
from support.logs import DEMO


@pytest.mark.parametrize("protocol", ["http/protobuf", "http/json"])
@pytest.mark.slow
def test_nothing_of_a_span_is_lost_on_the_way_through_a_file(protocol, tmp_path):
    with otlp.receiver() as direct, otlp.receiver() as later:
        obsdk.load(DEMO).export(endpoint=direct.url, file=tmp_path / "spans", protocol=protocol)
        with obsdk.OtlpClient(endpoint=later.url, protocol=protocol) as client:
            assert all(client.resend(line).ok for line in (tmp_path / "spans").read_bytes().splitlines())
    sent, resent = (otlp.spans(call.request for call in each.calls) for each in (direct, later))
    assert any(span.links for span in sent) and any(span.events for span in sent)
    assert resent == sent
