package obsdk.spark.warmup;

import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import org.apache.spark.SparkEnv;
import org.apache.spark.api.plugin.ExecutorPlugin;
import org.apache.spark.api.plugin.PluginContext;

/** Keeps a new executor from production tasks until it is warm, its time is up, or something fails. */
final class ExecutorSide implements ExecutorPlugin {
    private static final long REPORT_MILLIS = 1000;

    private PluginContext plugin;
    private Gate gate;
    private long timeout;
    private volatile Launcher launcher;
    private volatile List<Recipe> recipes;
    private volatile Rounds rounds;

    @Override
    public void init(PluginContext context, Map<String, String> fromDriver) {
        plugin = context;
        try {
            if (!plugin.executorID().equals("driver")) {
                gate = new Gate(SparkEnv.get(), this::warmUp);
                gate.close();
            }
        } catch (Throwable failure) {
            report(new Outcome(plugin.executorID(), "failed", "it cannot be held: " + Outcome.describe(failure)));
        }
    }

    @Override
    public void onTaskStart() {
        Launcher current = launcher;
        if (current != null) {
            current.runIfOurs();
        }
    }

    @Override
    public void shutdown() {
        if (launcher != null) {
            launcher.stop();
        }
    }

    private void warmUp() {
        long began = System.currentTimeMillis();
        Outcome outcome;
        try {
            timeout = Options.timeoutMillis(plugin.conf());
            launcher = new Launcher(gate.backend.executor(), plugin.executorID());
            outcome = Threads.start("obsdk-warm-up", this::rehearse).get(timeout, TimeUnit.MILLISECONDS);
        } catch (TimeoutException late) {
            outcome = outOfTime();
        } catch (Throwable failure) {
            outcome = new Outcome(plugin.executorID(), "failed", Outcome.describe(failure));
        }
        if (launcher != null) {
            outcome.setTasks(launcher.stop());
        }
        outcome.start = began;
        outcome.end = System.currentTimeMillis();
        report(outcome);
    }

    @SuppressWarnings("unchecked")
    private Outcome rehearse() throws Exception {
        Object work = Bytes.read((byte[]) plugin.ask(plugin.executorID()));
        if (work instanceof Outcome) {
            return (Outcome) work;
        }
        Preload.aroundTasks();
        launcher.carrier = (Carrier) ((Object[]) work)[0];
        recipes = (List<Recipe>) ((Object[]) work)[1];
        Object cores = Internals.get(gate.backend, "cores");
        double slots = (cores == null ? 1 : (Integer) cores) / plugin.conf().getDouble("spark.task.cpus", 1);
        rounds = new Rounds(launcher, (int) Math.max(slots, 1), timeout, Options.repeatMillis(plugin.conf()));
        rounds.run(recipes);
        return rehearsed();
    }

    private Outcome rehearsed() {
        String failure = rounds.failure;
        Outcome outcome = new Outcome(plugin.executorID(), failure == null ? "warm" : "failed", failure);
        recipes.stream().flatMap(recipe -> recipe.leftOut.stream()).distinct().forEach(outcome.leftOut::add);
        return outcome;
    }

    /** Cutting a repetition short is no loss. */
    private Outcome outOfTime() {
        if (rounds != null && rounds.coveredAll) {
            return rehearsed();
        }
        return new Outcome(plugin.executorID(), "timeout", "it was not warm after " + timeout + " ms; raise "
                + Options.PREFIX + "warm_up.timeout, and under dynamic allocation the executors' idle timeout");
    }

    /** It waits a moment, so that the driver records the outcome before the executor's first task. */
    private void report(Outcome outcome) {
        try {
            outcome.log();
            Future<Object> told = Threads.start("obsdk-warm-up-report", () -> plugin.ask(Bytes.of(outcome)));
            told.get(REPORT_MILLIS, TimeUnit.MILLISECONDS);
        } catch (Throwable unheard) {
            // The executor's own log has it.
        }
    }
}
