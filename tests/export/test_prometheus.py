"""Gauges as Prometheus's own parser reads them."""

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

import obsdk
from support import free_port


@pytest.mark.slow
def test_gauges_are_served_on_loopback_alone_with_their_units_and_text():
    port, awkward = free_port(), 'a"} 1\n\\'
    gauges = [
        obsdk.OtlpGauge("obsdk.lag", 2, 0, {"obsdk.name": awkward, "obsdk.unknown": None}, "s"),
        obsdk.OtlpGauge("obsdk.capacity", 3, 0, unit="{record}/s"),
    ]
    with obsdk.serve_metrics(port, lambda: gauges):
        text = httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False).text
        with pytest.raises(obsdk.InputError, match="in use"), obsdk.serve_metrics(port, list):
            pass
        with obsdk.serve_metrics(f"127.0.0.2:{port}", list):  # It would be taken by a server on every address.
            pass
    samples = [sample[:3] for family in text_string_to_metric_families(text) for sample in family.samples]
    assert samples[:2] == [("obsdk_lag_seconds", {"obsdk_name": awkward}, 2), ("obsdk_capacity_per_second", {}, 3)]


@pytest.mark.parametrize("address", ["", "0", "70000", "localhost", "1.5"])
def test_what_is_no_port_is_refused(address):
    with pytest.raises(obsdk.InputError, match="such as 9464"), obsdk.serve_metrics(address, list):
        pass
