"""The body of a test in test_rescale.py, which runs it in a network namespace."""

import sys
from pathlib import Path

import obsdk_diagnose
from support import storm_cluster, wait_for

work = Path(sys.argv[1])
# Four executors take 100 tuples a second, or 25 if they share a lock.
locked = storm_cluster.Topology("locked", per_s=140, routing="locked", executors=4)

with storm_cluster.running(work, [locked, locked._replace(name="free", routing="shuffle")]):
    wait_for(lambda: len(locked.done(work)) > 500, "a backlog")
    plans = {plan.name: plan for plan in obsdk_diagnose.scale(work / "capture").applications}

print(*plans.values(), sep="\n")
limits = {name: [o.limit for o in plan.operators if o.limit] for name, plan in plans.items()}
assert limits == {"locked": ["external"], "free": []}
assert not plans["locked"].changes and plans["free"].changes["Call"] >= 6
