package obsdk.profile;

import java.io.File;
import java.time.Instant;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;
import obsdk.Capture;
import obsdk.Extension;

/** Profiles this JVM from a thread of its own, and hands the capture a file a minute. Task threads only count. */
public final class Profiler implements Extension {
    private static final long LINGER_NANOS = TimeUnit.SECONDS.toNanos(2);
    private static final AtomicInteger FILES = new AtomicInteger();

    private final String stages = Capture.setting("profile.stages", "");
    private final long intervalMillis = Long.parseLong(Capture.setting("profile.interval_ms", "50"));
    private final long fileSeconds = Long.parseLong(Capture.setting("profile.file_seconds", "60"));
    private final AtomicInteger wantedTasks = new AtomicInteger();
    private final Thread thread = daemon("obsdk-profiler", this::run);
    private final PythonWorkers python = new PythonWorkers(intervalMillis, fileSeconds, () -> wantedTasks.get() > 0);
    private volatile long wantedUntil = System.nanoTime();
    private volatile boolean stopping;

    @Override
    public void start() {
        Capture.every(10_000, new Gauges());
        thread.start();
        python.start();
    }

    @Override
    public void taskStarted(String stage) {
        python.taskStarted();
        if (matches(stage) && wantedTasks.getAndIncrement() == 0 && !stages.isEmpty()) LockSupport.unpark(thread);
    }

    @Override
    public void taskEnded(String stage) {
        if (!matches(stage)) return;
        wantedUntil = System.nanoTime() + LINGER_NANOS; // so that a stage of short tasks makes one file, not many
        wantedTasks.updateAndGet(count -> Math.max(count - 1, 0));
    }

    @Override
    public void stop() {
        stopping = true;
        LockSupport.unpark(thread);
        try {
            python.stop();
            thread.join(15_000);
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
        }
    }

    private boolean matches(String stage) {
        if (stages.isEmpty() || stage == null) return stages.isEmpty();
        for (String wanted : stages.split(",")) {
            if (wanted.chars().allMatch(Character::isDigit) ? stage.equals(wanted) : stage.contains(wanted)) return true;
        }
        return false;
    }

    private boolean wanted() {
        return !stopping && (stages.isEmpty() || wantedTasks.get() > 0 || System.nanoTime() - wantedUntil < 0);
    }

    private void run() {
        String profiler = Capture.setting("profile.profiler", "jfr");
        Capture.event("profile.start", "profiler", profiler, "stages", stages);
        try {
            Sampler sampler = profiler.equals("jfr")
                    ? new FlightRecorder(Capture.setting("profile.events", "cpu"), intervalMillis)
                    : new AsyncProfiler(Capture.setting("profile.library", ""), Capture.setting("profile.options", ""));
            while (!stopping) {
                if (wanted() && sampler.mayRecord()) recordOneFile(sampler);
                else LockSupport.parkNanos(LINGER_NANOS);
            }
        } catch (Throwable e) {
            if (!stopping) problem("profile_failed", profiler + " failed: " + (e.getCause() == null ? e : e.getCause()));
        }
    }

    private void recordOneFile(Sampler sampler) throws Exception {
        File file = newFile(".jfr");
        sampler.begin(file);
        long began = System.nanoTime(), cpuBefore = Gauges.system("getProcessCpuTime").longValue();
        Instant now = Instant.now();
        long clockOffset = TimeUnit.SECONDS.toNanos(now.getEpochSecond()) + now.getNano() - System.nanoTime();
        Capture.event("profile.file", "name", file.getName(), "wall_minus_mono", clockOffset);
        while (wanted() && sampler.mayRecord() && System.nanoTime() - began < TimeUnit.SECONDS.toNanos(fileSeconds)) {
            LockSupport.parkNanos(LINGER_NANOS / 4);
        }
        long cpu = Gauges.system("getProcessCpuTime").longValue() - cpuBefore;
        boolean kept = sampler.end();
        Capture.event("profile.file", "name", file.getName(), "cpu_ns", cpu, "kept", kept);
        if (kept) Capture.attach(file);
        else file.delete();
    }

    static File newFile(String suffix) {
        return new File(Capture.scratch(), "profile-" + Capture.id() + "-" + FILES.incrementAndGet() + suffix);
    }

    static void problem(String code, String message) {
        Capture.event("profile.problem", "code", code, "message", message);
    }

    static Thread daemon(String name, Runnable work) {
        Thread thread = new Thread(work, name);
        thread.setDaemon(true);
        return thread;
    }
}
