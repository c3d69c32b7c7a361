package obsdk.spark.warmup;

import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CancellationException;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import obsdk.Capture;
import org.apache.spark.SparkEnv;
import org.apache.spark.TaskContext;
import org.apache.spark.TaskFailedReason;
import org.apache.spark.TaskState;
import org.apache.spark.executor.Executor;
import org.apache.spark.executor.ExecutorBackend;
import scala.reflect.ClassTag$;

/** Runs work in the executor's own tasks. Their results and accumulators end here, and never reach the driver. */
final class Launcher implements ExecutorBackend {
    /** Far above any id that the scheduler gives. */
    private static final long FIRST_ID = 900_000_000_000_000_000L;

    interface Work {
        void run(TaskContext task) throws Exception;
    }

    private static final class Running {
        final Outcome.Task record = new Outcome.Task();
        final CountDownLatch ended = new CountDownLatch(1);
        Work work;
        volatile String error;
    }

    volatile Carrier carrier;
    /** What the work has cost so far. */
    final AtomicLong cpuNanos = new AtomicLong();
    private final Executor executor;
    private final String executorId;
    private final long began = System.nanoTime();
    private final Map<Long, Running> running = new ConcurrentHashMap<>();
    private final List<Outcome.Task> finished = new ArrayList<>();
    private long nextId = FIRST_ID;
    private boolean stopped;

    Launcher(Executor executor, String executorId) {
        this.executor = executor;
        this.executorId = executorId;
    }

    /** Waits for the task, and gives its error or null. */
    String run(String name, Recipe recipe, Work work) throws Exception {
        Running task = new Running();
        task.work = work;
        task.record.name = name;
        synchronized (this) {
            if (stopped) {
                throw new CancellationException("the executor has joined");
            }
            task.record.id = nextId++;
            task.record.start = elapsedMillis();
            running.put(task.record.id, task);
            executor.launchTask(this, carrier.describe(task.record.id, executorId, recipe));
        }
        task.ended.await();
        synchronized (this) {
            running.remove(task.record.id);
            task.record.end = elapsedMillis();
            task.record.error = task.error;
            finished.add(task.record);
        }
        return task.error;
    }

    /** On the thread of any task that starts. */
    void runIfOurs() {
        TaskContext context = TaskContext.get();
        Running task = context.taskAttemptId() < FIRST_ID ? null : running.get(context.taskAttemptId());
        try {
            if (task != null) {
                long before = Capture.threadCpuNanos(Thread.currentThread());
                task.work.run(context);
                cpuNanos.addAndGet(Capture.threadCpuNanos(Thread.currentThread()) - before);
            }
        } catch (Throwable failure) {
            // Left to Spark, a fatal error would end the executor.
            task.error = Outcome.describe(failure);
            Outcome.LOG.debug("A warm-up task failed", failure);
            context.markTaskFailed(failure);
        }
    }

    /** Kills what still runs, and gives the tasks that ended. */
    synchronized List<Outcome.Task> stop() {
        stopped = true;
        running.keySet().forEach(id -> executor.killTask(id, true, "the warm-up is over"));
        return new ArrayList<>(finished);
    }

    @Override
    public void statusUpdate(long id, scala.Enumeration.Value state, ByteBuffer data) {
        Running task = running.get(id);
        if (task != null && TaskState.isFinished(state)) {
            if (task.error == null && !state.equals(TaskState.FINISHED())) {
                task.error = reason(data);
            }
            task.ended.countDown();
        }
    }

    private static String reason(ByteBuffer data) {
        try {
            TaskFailedReason reason = SparkEnv.get().closureSerializer().newInstance()
                    .deserialize(data, ClassTag$.MODULE$.<TaskFailedReason>apply(TaskFailedReason.class));
            return reason.toErrorString().split("\\R", 2)[0];
        } catch (Throwable unreadable) {
            return "the task failed; see the executor's log";
        }
    }

    long elapsedMillis() {
        return TimeUnit.NANOSECONDS.toMillis(System.nanoTime() - began);
    }
}
