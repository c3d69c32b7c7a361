"""What the class-data-sharing archive from `obsdk setup` saves a short Flink job, in paired runs."""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

from _measure import OBSDK, cost, interval, paired
from support import flink

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--pairs", type=int, default=5)
pairs = parser.parse_args().pairs

with tempfile.TemporaryDirectory() as scratch:
    directory = Path(scratch)
    job = flink.local_job(directory, [flink.HERE / "Orders.java"], "Orders", "100", jvm=())
    java, *words = job.command
    quiet = {"env": os.environ | job.env, "stderr": subprocess.DEVNULL}
    classes, archive = directory / "classes.txt", directory / "classes.jsa"
    cost([OBSDK, "setup", "flink", "-o", directory, "--classpath", flink.home() / "lib"])
    cost([java, f"-XX:DumpLoadedClassList={classes}", *words], **quiet)
    script = ["sh", directory / "class-archive.sh", classes, words[words.index("-cp") + 1], archive]
    subprocess.run(script, check=True)
    ratios = paired(
        lambda: cost(job.command, **quiet).wall_s,
        lambda: cost([java, "-Xshare:on", f"-XX:SharedArchiveFile={archive}", *words], **quiet).wall_s,
        pairs,
    )
    mean, low, high = interval([(1 - ratio) * 100 for ratio in ratios])
    print(f"Wall time saved: {mean:.0f}%, 95% interval {low:.0f}% to {high:.0f}%, {pairs} pairs")
