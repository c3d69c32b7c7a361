"""Archives that were recorded from tests/flink/jobs/Planted.java on Flink 2.3, and ways to edit them."""

import gzip
import io
import json

import obsdk
import support

RECORDED = support.ROOT / "tests" / "flink" / "recorded"


def recording(name):
    return gzip.decompress((RECORDED / f"{name}.json.gz").read_bytes())


def responses(name):
    return {entry["path"]: entry["json"] for entry in json.loads(recording(name))["archive"]}


def archive(paths):
    return json.dumps({"archive": [{"path": path, "json": body} for path, body in paths.items()]}).encode()


def report_of(source):
    (report,) = obsdk.load(io.BytesIO(source) if isinstance(source, bytes) else source).analyze().applications
    return report


def codes(report):
    return {gap.code for gap in report.gaps}


def edited(name, old, new):
    paths = responses(name)
    assert any(old in body for body in paths.values())
    return archive({path: body.replace(old, new) for path, body in paths.items()})
