"""Small training jobs with one fault each, and the same jobs after the advice. This runs under TensorFlow's Python.

    tensorflow_job.py DIR STEPS CASE[:fixed][:TAG]...

Each leaves its profile in DIR/CASE[:fixed][:TAG]. DIR/steps.json has their step markers' nanoseconds, as
TensorFlow's own classes read them.
"""

import json
import os
import sys
import time
from contextlib import nullcontext
from pathlib import Path

import keras
import numpy as np
from tensorflow.tsl.profiler.protobuf import xplane_pb2

import tensorflow as tf

# It must be made before any op runs.
STRATEGY = tf.distribute.MultiWorkerMirroredStrategy() if "TF_CONFIG" in os.environ else None
AUTOTUNE = tf.data.AUTOTUNE
BATCH, WIDTH, WARM_UP = 4, 64, 4
MIXER = tf.constant(np.random.default_rng(0).normal(size=(160, 160)), tf.float32)


def examples(count=100_000):
    return tf.data.Dataset.range(count)


def features(i):
    return tf.fill([WIDTH], tf.cast(i % 7, tf.float32))


def decode(i):
    """Some milliseconds of TensorFlow's own ops, on one thread."""
    return features(i) + 1e-9 * tf.reduce_sum(tf.linalg.svd(MIXER + tf.cast(i, tf.float32), compute_uv=False))


def augment(i):
    """tf.data makes a map parallel by itself unless its function has state, as a random one has."""
    return decode(i) + tf.random.uniform([])


def in_python(function):
    return lambda i: features(tf.ensure_shape(tf.numpy_function(function, [i], tf.int64), []))


def fetch(i):
    time.sleep(0.005)
    return i


def spin(i):
    sum(range(300_000))
    return i


def batched(dataset):
    return dataset.batch(BATCH, drop_remainder=True).prefetch(2)


def healthy():
    return batched(examples().map(features, AUTOTUNE))


def model_step(rows=8):
    """The training step of a model with three layers, over so many copies of the batch."""
    weights = [tf.Variable(tf.random.normal(shape, stddev=0.05)) for shape in ([WIDTH, 256], [256, 256], [256, 256])]

    def step(batch):
        with tf.GradientTape() as tape:
            x = tf.tile(batch, [rows, 1])
            for weight in weights:
                x = tf.nn.relu(x @ weight)
            loss = tf.reduce_mean(x * x)
        for weight, gradient in zip(weights, tape.gradient(loss, weights), strict=True):
            weight.assign_sub(1e-3 * gradient)
        return loss

    return step


def profiled(out):
    return tf.profiler.experimental.Profile(str(out))


def marked_steps(file):
    space = xplane_pb2.XSpace.FromString(file.read_bytes())
    (plane,) = (plane for plane in space.planes if plane.name == "/host:CPU")
    events = (event for line in plane.lines for event in line.events)
    marks = {id for id, stat in plane.stat_metadata.items() if stat.name == "step_num"}
    return [event.duration_ps // 1000 for event in events if any(stat.metadata_id in marks for stat in event.stats)]


def loop(out, dataset, step, *, marked=True, warm_up=WARM_UP):
    batches = iter(dataset)
    for _ in range(warm_up):
        step(next(batches))
    with profiled(out):
        for number in range(STEPS):
            with tf.profiler.experimental.Trace("train", step_num=number, _r=1) if marked else nullcontext():
                step(next(batches)).numpy()


def serial_map(out, fixed):
    loop(out, batched(examples().map(augment, AUTOTUNE if fixed else None)), tf.function(model_step()))


def waiting_map(out, fixed):
    loop(out, batched(examples().map(in_python(fetch), AUTOTUNE if fixed else None)), tf.function(model_step()))


def python_map(out, fixed):
    loop(out, batched(examples().map(features if fixed else in_python(spin), AUTOTUNE)), tf.function(model_step()))


def generator(out, fixed):
    slow = tf.data.Dataset.from_generator(
        lambda: map(spin, range(100_000)), output_signature=tf.TensorSpec([], "int64")
    )
    loop(out, batched((examples() if fixed else slow).map(features)), tf.function(model_step()))


def serial_interleave(out, fixed):
    def shard(_):
        return examples(6).map(in_python(fetch))

    dataset = examples().interleave(shard, cycle_length=2, num_parallel_calls=AUTOTUNE if fixed else None)
    loop(out, batched(dataset), tf.function(model_step()))


def no_prefetch(out, fixed):
    options = tf.data.Options()
    options.experimental_optimization.inject_prefetch = False
    dataset = examples().batch(BATCH).map(lambda ids: tf.stack([in_python(lambda i: fetch(fetch(i)))(ids[0])] * BATCH))
    # The step must outlast the input on a fast machine too, or a parallel map would save more.
    loop(out, (dataset.prefetch(AUTOTUNE) if fixed else dataset).with_options(options), tf.function(model_step(800)))


def no_cache(out, fixed):
    dataset = examples(BATCH * STEPS // 5).map(decode, AUTOTUNE)
    step = tf.function(model_step())
    step(tf.zeros([BATCH, WIDTH]))
    loop(out, batched((dataset.cache() if fixed else dataset).repeat()), step, warm_up=0)


def later_epoch(out, fixed):
    """The repeat stands before the map, and the profile lies within the second epoch."""
    steps = STEPS + 10
    dataset = examples(BATCH * steps)
    dataset = dataset.map(decode, AUTOTUNE).cache().repeat() if fixed else dataset.repeat().map(decode, AUTOTUNE)
    loop(out, batched(dataset), tf.function(model_step()), warm_up=steps + 1)


def shuffled(out, fixed):
    """tf.data fuses this shuffle and repeat."""
    dataset = examples(BATCH * STEPS // 5).map(decode, AUTOTUNE)
    step = tf.function(model_step())
    step(tf.zeros([BATCH, WIDTH]))
    loop(out, batched((dataset.cache() if fixed else dataset).shuffle(2).repeat()), step, warm_up=0)


def unfused(out, fixed):
    """Two maps in a zip, of which the named one is slow, and a shuffle that keeps it apart from the batch."""
    slow = examples().map(augment, AUTOTUNE if fixed else None, name="augment")
    dataset = tf.data.Dataset.zip(examples().map(features), slow).shuffle(2).map(tf.add)
    loop(out, batched(dataset), tf.function(model_step()))


def distributed(out, fixed):
    """A strategy puts a second pipeline between the user's and the step."""
    strategy = tf.distribute.MirroredStrategy(["CPU:0"])
    dataset = batched(examples().map(augment, AUTOTUNE if fixed else None))
    step = model_step()
    loop(out, strategy.experimental_distribute_dataset(dataset), tf.function(lambda batch: strategy.run(step, [batch])))


def epochs(out, fixed):
    """A new iterator for each epoch, and no step markers."""
    dataset = examples(BATCH * STEPS // 5).map(decode, AUTOTUNE)
    dataset, step = batched(dataset.cache() if fixed else dataset), tf.function(model_step())
    step(tf.zeros([BATCH, WIDTH]))
    with profiled(out):
        for _ in range(5):
            for batch in dataset:
                step(batch)


def retracing(out, fixed):
    step, numbers = model_step(), iter(range(1000))

    @tf.function
    def train_step(batch, scale):
        return step(batch * scale)

    loop(out, healthy(), lambda batch: train_step(batch, (tf.constant if fixed else float)(1.0 + next(numbers))))


def redefined(out, fixed):
    step = model_step()
    loop(out, healthy(), tf.function(step) if fixed else lambda batch: tf.function(lambda x: step(x))(batch))


def slow_op(out, fixed):
    step = model_step()

    @tf.function
    def train_step(batch):
        loss = step(batch)
        return loss if fixed else loss + tf.linalg.svd(MIXER + loss, name="spectral_norm")[1][0, 0]

    loop(out, healthy(), train_step)


def control(out, fixed):
    loop(out, healthy(), tf.function(model_step(160)))


def deep(out, fixed):
    """Long steps of many small ops, for a profile of many events."""
    model = keras.Sequential([keras.layers.Dense(WIDTH, "relu") for _ in range(60)])
    model.compile("adam", "mse")
    board = keras.callbacks.TensorBoard(out, write_graph=False, profile_batch=(2, 1 + STEPS))
    dataset = examples().map(lambda i: (features(i), features(i)), AUTOTUNE)
    model.fit(batched(dataset), steps_per_epoch=STEPS + 2, callbacks=[board], verbose=0, shuffle=False)


def shallow(out, fixed):
    """Steps of a millisecond, for a profile of many steps."""
    loop(out, healthy(), tf.function(model_step(1)))


def eager(out, fixed):
    loop(out, healthy(), model_step(160), marked=False)


def in_graph(out, fixed):
    """The whole loop is one call of a tf.function."""
    step = model_step()

    @tf.function
    def train(batches, steps):
        for _ in tf.range(steps):
            step(next(batches))

    batches = iter(batched(examples().map(augment, AUTOTUNE if fixed else None)))
    train(batches, tf.constant(WARM_UP))
    with profiled(out):
        train(batches, tf.constant(STEPS))


def cold(out, fixed):
    """The profile holds the first tracing, the markers leave the input out, and they have the function's name."""
    step = model_step()

    @tf.function
    def train(batch):
        return step(batch)

    batches = iter(batched(examples().map(augment, AUTOTUNE if fixed else None)))
    with profiled(out):
        for number, batch in zip(range(STEPS), batches, strict=False):
            with tf.profiler.experimental.Trace("train", step_num=number, _r=1):
                train(batch)


def keras_fit(out, fixed, prepare=augment, width=64):
    dataset = examples().map(lambda i: (prepare(i), 1.0), AUTOTUNE if fixed else None)
    model = keras.Sequential([keras.layers.Dense(width, "relu"), keras.layers.Dense(width), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    board = keras.callbacks.TensorBoard(out, write_graph=False, profile_batch=(WARM_UP + 1, WARM_UP + STEPS))
    model.fit(batched(dataset), steps_per_epoch=WARM_UP + STEPS + 1, callbacks=[board], verbose=0, shuffle=False)


def keras_control(out, fixed):
    keras_fit(out, True, features, 1024)


def slow_worker(out, fixed):
    """One of two processes, which TF_CONFIG names. The second is held up in each step."""
    index = json.loads(os.environ["TF_CONFIG"])["task"]["index"]
    step = model_step()

    def replica(batch):
        return tf.distribute.get_replica_context().all_reduce("SUM", step(batch))

    reduced = tf.function(lambda batch: STRATEGY.run(replica, [batch]))

    def train_step(batch):
        time.sleep(0.03 if index and not fixed else 0.01)
        return reduced(batch)

    loop(out / f"worker{index}", healthy(), train_step)


if __name__ == "__main__":
    STEPS = int(sys.argv[2])
    for case in sys.argv[3:]:
        name, *words = case.split(":")
        globals()[name](Path(sys.argv[1], case), "fixed" in words)
    if not STRATEGY:
        out = Path(sys.argv[1])
        steps = {case: marked_steps(next((out / case).rglob("*.xplane.pb"))) for case in sys.argv[3:]}
        (out / "steps.json").write_text(json.dumps(steps))
