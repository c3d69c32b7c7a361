package obsdk.storm;

import java.io.File;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.locks.LockSupport;
import java.util.regex.Pattern;
import obsdk.Capture;
import org.apache.storm.Constants;
import org.apache.storm.generated.ComponentCommon;
import org.apache.storm.generated.StormTopology;
import org.apache.storm.hooks.ITaskHook;
import org.apache.storm.hooks.info.BoltAckInfo;
import org.apache.storm.hooks.info.BoltExecuteInfo;
import org.apache.storm.hooks.info.BoltFailInfo;
import org.apache.storm.hooks.info.EmitInfo;
import org.apache.storm.hooks.info.SpoutAckInfo;
import org.apache.storm.hooks.info.SpoutFailInfo;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.utils.VersionInfo;

/**
 * Counts one task's tuples. The callbacks run for every tuple, so they only add to plain fields, which the
 * executor's thread alone writes; a timer records the running totals. No tuple's content is read. Where even that
 * would slow the task, {@link Sampling} rests the hook.
 */
public final class TaskHook implements ITaskHook {
    private static final List<String> SETTINGS = Arrays.asList(
            "topology.name", "topology.workers", "topology.acker.executors", "topology.max.spout.pending",
            "topology.message.timeout.secs", "topology.enable.message.timeouts", "topology.stats.sample.rate",
            "topology.executor.receive.buffer.size", "topology.max.task.parallelism", "worker.heap.memory.mb");
    /** Past so many failures of a spout's task, their split into failed and timed out is a sample. */
    private static final int STACK_WALKS_PER_READING = 200;
    private static final Pattern SHARED = Pattern.compile("\\.(Reentrant\\w*Lock|Semaphore|SynchronousQueue)\\b");
    private static final Set<TaskHook> RUNNING = ConcurrentHashMap.newKeySet();

    static {
        long interval = Math.max(100, Capture.number("storm.interval.ms", 5000));
        Capture.every(interval, () -> RUNNING.forEach(hook -> hook.record("storm.counts")));
        Capture.every(Sampling.TURN_MILLIS, () -> RUNNING.forEach(TaskHook::turn));
    }

    private Sampling sampling;
    private String topology;
    private String worker;
    private String component;
    private String userStream;
    private String systemStream;
    private int task;
    private int port;
    private boolean spout;
    private boolean threadKnown;
    private boolean timingOut;
    private int stackWalks;
    private volatile Thread thread;
    private long looks;
    private long contended;
    // Hooks lie side by side in the heap, and different threads write them: keep them off each other's cache lines.
    private long before0, before1, before2, before3, before4, before5, before6, before7;
    private long emitted;
    private long executed;
    private long ticks;
    private long acked;
    private long failed;
    private long timedOut;
    private long guessed;
    private long timed;
    private long timedMillis;
    private long after0, after1, after2, after3, after4, after5, after6, after7;

    @Override
    public void prepare(Map<String, Object> conf, TopologyContext context) {
        try {
            task = context.getThisTaskId();
            threadKnown = task == Constants.SYSTEM_TASK_ID;
            // The system's task gets one too, as the JIT does best with one class of list.
            Hooks hooks = Hooks.install(context);
            if (!threadKnown) {
                Object rate = conf.get("topology.stats.sample.rate");
                sampling = new Sampling(hooks, rate instanceof Number ? ((Number) rate).doubleValue() : 0);
                describe(conf, context);
                RUNNING.add(this);
                QueueReporter.startIfAbsent(conf, context);
            }
        } catch (RuntimeException | LinkageError failure) {
            threadKnown = true;
            Capture.event("storm.hook_failed", "error", failure.toString());
        }
    }

    private void describe(Map<String, Object> conf, TopologyContext context) {
        topology = context.getStormId();
        component = context.getThisComponentId();
        port = context.getThisWorkerPort();
        worker = new File(context.getPIDDir()).getParentFile().getName();
        StormTopology graph = context.getRawTopology();
        spout = graph.get_spouts().containsKey(component);
        if (context.getExecutorData("obsdk.executor") == null) {
            context.setExecutorData("obsdk.executor", task);
        }
        // Storm's own bolts, such as the ackers, are not in the user's graph.
        ComponentCommon common = graph.get_bolts().containsKey(component) ? context.getComponentCommon(component) : null;
        List<Object> inputs = new ArrayList<>();
        if (common != null) {
            common.get_inputs().forEach((from, grouping) -> inputs.add(
                    Arrays.asList(from.get_componentId(), from.get_streamId(), grouping.getSetField().getFieldName(),
                            grouping.is_set_fields() ? grouping.get_fields() : new ArrayList<String>())));
        }
        Map<String, Object> settings = new LinkedHashMap<>();
        SETTINGS.forEach(name -> settings.put(name, conf.get(name)));
        Capture.event("storm.task", "topology", topology, "worker", worker, "task", task, "port", port,
                "component", component, "spout", spout, "executor", context.getExecutorData("obsdk.executor"),
                "tasks", context.getComponentTasks(component).size(), "inputs", inputs, "settings", settings,
                "version", VersionInfo.getVersion());
    }

    private void announceThread() {
        threadKnown = true;
        thread = Thread.currentThread();
        Capture.event("storm.thread", "topology", topology, "worker", worker, "task", task);
        Capture.taskStarted(component);
    }

    @Override
    public void emit(EmitInfo info) {
        if (spout && !threadKnown) {
            announceThread();
        }
        // A task emits on a few constant strings, so identity usually answers.
        String stream = info.stream;
        if (stream == userStream) {
            emitted++;
        } else if (stream != systemStream) {
            if (stream.startsWith("__")) {
                systemStream = stream;
            } else {
                userStream = stream;
                emitted++;
            }
        }
    }

    @Override
    public void boltExecute(BoltExecuteInfo info) {
        if (!threadKnown) {
            announceThread();
        }
        executed++;
        if (info.tuple.getSourceTask() == Constants.SYSTEM_TASK_ID) {
            ticks++;
        }
        time(info.executeLatencyMs);
    }

    @Override
    public void boltAck(BoltAckInfo info) {
        acked++;
    }

    @Override
    public void boltFail(BoltFailInfo info) {
        failed++;
    }

    @Override
    public void spoutAck(SpoutAckInfo info) {
        acked++;
        time(info.completeLatencyMs);
    }

    /**
     * Storm does not say why a tuple failed, but a timeout is reported from inside its pending map. In a flood of
     * failures only the tuples that Storm samples are looked at, and their neighbours are taken to be alike.
     */
    @Override
    public void spoutFail(SpoutFailInfo info) {
        if (stackWalks < STACK_WALKS_PER_READING || info.failLatencyMs != null) {
            stackWalks++;
            timingOut = false;
            for (StackTraceElement frame : new Throwable().getStackTrace()) {
                timingOut |= frame.getClassName().endsWith(".RotatingMap");
            }
        } else {
            guessed++;
        }
        if (timingOut) {
            timedOut++;
        } else {
            failed++;
        }
    }

    /** Storm times a sample of the tuples, and gives null or -1 for the others. */
    private void time(Long millis) {
        if (millis != null && millis >= 0) {
            timed++;
            timedMillis += millis;
        }
    }

    @Override
    public void cleanup() {
        if (RUNNING.remove(this)) {
            record("storm.task_end");
        }
    }

    /** It also looks whether the executor queues for a lock or a pool, which does not stop that thread. */
    private synchronized void turn() {
        sampling.turn();
        if (thread != null) {
            Object blocker = LockSupport.getBlocker(thread);
            looks++;
            if (blocker == null ? thread.getState() == Thread.State.BLOCKED
                    : SHARED.matcher(blocker.getClass().getName()).find()) {
                contended++;
            }
        }
    }

    private synchronized void record(String event) {
        stackWalks = 0;
        long[] seen = {emitted, executed, ticks, acked, 0};
        long[] totals = sampling.read(seen, QueueReporter.tuples(topology, task, port));
        Capture.event(event, "topology", topology, "worker", worker, "task", task,
                "emitted", totals[Sampling.EMITTED], "executed", totals[Sampling.EXECUTED],
                "ticks", totals[Sampling.TICKS], "acked", totals[Sampling.ACKED],
                "failed", failed, "timed_out", timedOut, "guessed", guessed, "timed", timed, "timed_ms", timedMillis,
                "sampled", sampling.readings(), "looks", looks, "contended", contended,
                "queued", metric("receive-queue-population"), "overflow", metric("receive-queue-overflow"),
                "queue_size", metric("receive-queue-capacity"), "pending_ms", metric("__skipped-max-spout-ms"),
                "backpressure_ms", metric("__skipped-backpressure-ms"));
    }

    private Long metric(String name) {
        try {
            return QueueReporter.read(topology, task, port, name);
        } catch (RuntimeException | LinkageError unavailable) {
            return null;
        }
    }
}
