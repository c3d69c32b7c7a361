package obsdk.profile;

import java.io.File;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BooleanSupplier;
import obsdk.Capture;

/** Keeps a py-spy on each Python process below this JVM, once it is busy while a task runs. Linux only. */
final class PythonWorkers {
    private static final long SCAN_NANOS = TimeUnit.SECONDS.toNanos(1);
    private static final int FULL_SCAN_EVERY = 10;
    private static final int MOST_FAILURES = 3;
    // py-spy costs as much on a waiting process, such as a driver's, so a moment's work does not start one.
    private static final int BUSY_POLLS = 3;

    private final String program = Capture.setting("profile.py_spy", "py-spy");
    private final long intervalMillis, fileSeconds;
    private final BooleanSupplier wanted;
    private final Thread thread = Profiler.daemon("obsdk-py-spy", this::run);
    private final Map<String, PySpy> spies = new HashMap<>();
    private final Map<String, Integer> pythons = new HashMap<>(); // with the polls in a row that found it running
    private final Set<String> taskThreads = ConcurrentHashMap.newKeySet();
    private final ThreadLocal<Boolean> noted = ThreadLocal.withInitial(this::noteOwnThread);
    private volatile boolean stopping;
    private boolean tasksUsePython;
    private int failures;

    PythonWorkers(long intervalMillis, long fileSeconds, BooleanSupplier wanted) {
        this.intervalMillis = intervalMillis;
        this.fileSeconds = fileSeconds;
        this.wanted = wanted;
    }

    void start() {
        if (!program.isEmpty() && new File("/proc/thread-self/children").exists()) thread.start();
    }

    /** On a task's thread, which is the likeliest to start a worker. */
    void taskStarted() {
        if (thread.isAlive()) noted.get();
    }

    private boolean noteOwnThread() {
        try {
            return taskThreads.add(Files.readSymbolicLink(Paths.get("/proc/thread-self")).getFileName().toString());
        } catch (IOException e) {
            return false;
        }
    }

    void stop() throws InterruptedException {
        stopping = true;
        LockSupport.unpark(thread);
        thread.join(10_000);
    }

    private void run() {
        try {
            for (long scanned = System.nanoTime() - SCAN_NANOS, scans = 0; !stopping && failures < MOST_FAILURES; ) {
                if (System.nanoTime() - scanned >= SCAN_NANOS && wanted.getAsBoolean()) {
                    findPythons(scans++ % FULL_SCAN_EVERY == 0);
                    scanned = System.nanoTime();
                }
                poll();
                boolean quiet = spies.isEmpty() && pythons.values().stream().allMatch(n -> n == 0);
                long pause = TimeUnit.MILLISECONDS.toNanos(quiet ? 200 : intervalMillis);
                LockSupport.parkNanos(quiet && !tasksUsePython ? SCAN_NANOS : pause);
            }
        } catch (Throwable e) {
            notCovered(e.getMessage());
        }
        try {
            for (PySpy spy : spies.values()) spy.interrupt();
            for (PySpy spy : spies.values()) spy.finish();
        } catch (Throwable e) {
            notCovered(e.toString());
        }
    }

    /** A child belongs to the thread that started it, and a JVM has hundreds, so all are asked only seldom. */
    private void findPythons(boolean ofEveryThread) {
        String[] threads = ofEveryThread ? new File("/proc/self/task").list() : null;
        taskThreads.removeIf(tid -> !new File("/proc/self/task", tid).exists());
        for (String tid : threads == null ? taskThreads.toArray(new String[0]) : threads) {
            int known = pythons.size();
            addPythons("self", tid);
            tasksUsePython |= pythons.size() > known && taskThreads.contains(tid);
        }
    }

    private void addPythons(String pid, String tid) {
        for (String child : read("/proc/" + pid + "/task/" + tid + "/children").trim().split(" ")) {
            if (child.isEmpty() || pythons.containsKey(child)) continue;
            if (read("/proc/" + child + "/comm").startsWith("python")) pythons.put(child, 0);
            else addPythons(child, child);
        }
    }

    private void poll() throws IOException, InterruptedException {
        for (String pid : new ArrayList<>(pythons.keySet())) {
            String stat = read("/proc/" + pid + "/stat");
            boolean running = stat.startsWith("R", stat.lastIndexOf(')') + 2);
            pythons.put(pid, running && wanted.getAsBoolean() ? pythons.get(pid) + 1 : 0);
            if (stat.isEmpty()) pythons.remove(pid);
            else if (spies.containsKey(pid)) spies.get(pid).observe(running);
            else if (pythons.get(pid) >= BUSY_POLLS) spies.put(pid, new PySpy(program, pid, intervalMillis, fileSeconds));
            addPythons(pid, pid);
        }
        List<String> done = new ArrayList<>();
        for (Map.Entry<String, PySpy> entry : spies.entrySet()) {
            if (entry.getValue().isAlive()) continue;
            done.add(entry.getKey());
            String error = entry.getValue().finish();
            // A process that ended before py-spy could attach is no fault, and one that is starting gets more tries.
            if (error == null) failures = 0;
            else if (pythons.containsKey(entry.getKey()) && ++failures == MOST_FAILURES) notCovered(error);
        }
        spies.keySet().removeAll(done);
    }

    private static void notCovered(String cause) {
        Profiler.problem("profile_python_not_covered", "Python stacks are not covered: " + cause);
    }

    private static String read(String path) {
        try {
            return new String(Files.readAllBytes(Paths.get(path)), StandardCharsets.ISO_8859_1);
        } catch (IOException ended) {
            return "";
        }
    }
}
