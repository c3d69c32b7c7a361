"""What capture costs a Storm topology's throughput.

An acked word count runs flat out in one captured JVM. Its tuples do next to no work and are never serialised, which
is the worst case for a hook that sees each one. Whole runs differ by far more than 2%, so the hook is taken off and
put back in alternate slices of one run. The capture's own threads go on in both, so their CPU time is given besides.
"""

import argparse
import statistics
import subprocess
import tempfile
from pathlib import Path

import obsdk
from _measure import OBSDK, report, report_overhead
from support import storm


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=1300)
    parser.add_argument("--millis", type=int, default=60, help="the length of a slice")
    parser.add_argument("--exact", action="store_true", help="never let the hook rest")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary)
        storm.build(work)
        source = Path(__file__).with_name("storm_load.java")
        subprocess.run(["javac", "-proc:none", "-cp", "lib-worker/*", "-d", "load", source], cwd=work, check=True)
        java = ["java", "@java.args", "-XX:TieredStopAtLevel=4", f"-Dobsdk.storm.exact={options.exact}"]
        java += ["-cp", "lib-worker/*:conf:load", "WordCount"]
        command = [*storm.LOOPBACK, OBSDK, "run", "-o", "capture", "--", *java, str(options.pairs), str(options.millis)]
        output = subprocess.run(command, cwd=work, check=True, stdout=subprocess.PIPE, text=True).stdout
        (app,) = obsdk.load(work / "capture").applications
        ((readings,),) = app.sql("select count(*) * 1e9 / (max(end_ns) - min(start_ns)) from storm_reading")
        # Storm times one tuple in 20, and the hook is on for half of the time.
        ((seen,),) = app.sql("select 2 * 20 * sum(timed) / sum(executed) from storm_reading where executed > 0")
    (own_percent,) = (float(line.split()[1]) for line in output.splitlines() if line.startswith("own "))
    pairs = [tuple(map(float, line.split()[1:])) for line in output.splitlines() if line.startswith("pair ")]
    bare = statistics.fmean(without for without, _ in pairs)
    report("Storm word count without the hook, sentences a second", bare)
    report("Storm readings recorded a second", readings)
    report("Storm tuples for which the hook was awake, %", 100 * seen)
    # Each pair's loss is taken over the mean rate: a mean of noisy ratios would be biased upwards.
    ratios = [1 + (without - hooked) / bare for without, hooked in pairs]
    report_overhead("Storm throughput lost to capture", ratios, 2)
    report("Storm, the capture's own threads, % of all CPU time", own_percent)


if __name__ == "__main__":
    main()
