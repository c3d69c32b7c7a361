"""The settings that `obsdk setup spark` writes."""

import obsdk
from obsdk_spark import warm_up
from obsdk_spark.capture._launch import PLUGINS_SETTING, plugins

_INSTALLED = "/opt/obsdk/obsdk.jar"
_ON = f"`{warm_up.PLUGIN}`, above, warms each new executor before it takes tasks."
_OFF = f"To warm each new executor before it takes tasks, add:\n\n    spark.plugins {warm_up.PLUGIN}"
_WARM_UP = """## Warm-up

{state}

The warm-up does not call the job's own functions, as they may have side effects. If calling them again on real rows
does no harm, set `spark.obsdk.warm_up.code` to `udfs` or `all`. `spark.obsdk.warm_up.timeout` is the longest that an
executor is held.
"""


def setup(run: obsdk.Run) -> None:
    common = {PLUGINS_SETTING: plugins(run)}
    if run.jvm_options:
        common |= {f"spark.{role}.defaultJavaOptions": " ".join(run.jvm_options) for role in ("driver", "executor")}
    run.instruct(
        "Add one file's lines to spark-defaults.conf, or give each as `--conf`. Where you already have one of these "
        "settings, append to its value. Executors send their captures to the driver; `spark.obsdk.executors=stdout`, "
        "or a directory, makes each keep its own."
    )
    clusters = {
        "Standalone": (
            f"Copy obsdk.jar to {_INSTALLED} on the driver's host, and for PySpark on the workers' too.",
            {
                "spark.jars": _INSTALLED,
                "spark.obsdk.output": "/var/tmp/obsdk",
                "spark.executorEnv.PYTHONPATH": _INSTALLED,
            },
            "obsdk analyze /var/tmp/obsdk",
        ),
        "YARN": (
            "Nothing is installed on the cluster, as spark-submit uploads the jar.",
            {
                "spark.jars": str(run.jar),
                "spark.obsdk.output": "stdout",
                "spark.executorEnv.PYTHONPATH": "{{PWD}}/obsdk.jar",
            },
            "yarn logs -applicationId APPLICATION | obsdk analyze -",
        ),
        "Kubernetes": (
            f"Add `COPY obsdk.jar {_INSTALLED}` to the image.",
            {
                "spark.jars": f"local://{_INSTALLED}",
                "spark.obsdk.output": "stdout",
                "spark.executorEnv.PYTHONPATH": _INSTALLED,
            },
            "kubectl logs DRIVER_POD | obsdk analyze -",
        ),
    }
    for cluster, (preparation, settings, reading) in clusters.items():
        lines = [f"{name} {value}" for name, value in (common | settings).items()]
        file = run.write(f"{cluster.lower()}.conf", "".join(f"{line}\n" for line in lines))
        listing = "".join(f"    {line}\n" for line in lines)
        run.instruct(f"## {cluster}: {file.name}\n\n{preparation}\n\n{listing}\nAfter a run:\n\n    {reading}")
    run.instruct("In client mode, `stdout` is that of spark-submit: name a directory in `spark.obsdk.output` instead.")
    if warm_up.is_built(run):
        run.instruct(_WARM_UP.format(state=_ON if warm_up.is_on(run) else _OFF))
