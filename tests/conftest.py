import os
import signal
from pathlib import Path

import pytest

# A fault in a reader or an analysis must fail its test, not turn into a warning.
os.environ["OBSDK_DEBUG"] = "1"
for name in [name for name in os.environ if name.startswith("OTEL_") or name == "TRACEPARENT"]:
    del os.environ[name]
# A shell starts background jobs with Ctrl-C ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def shared():
    """The folder of public inputs beside the checkout."""
    inputs = Path(__file__).resolve().parents[2] / "shared" / "inputs"
    if not inputs.is_dir():
        pytest.skip("the public inputs are not beside this checkout")
    return inputs
