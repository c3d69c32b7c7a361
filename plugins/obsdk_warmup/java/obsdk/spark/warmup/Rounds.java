package obsdk.spark.warmup;

import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import obsdk.spark.warmup.Recipe.Step;
import org.apache.spark.SparkEnv;
import org.apache.spark.storage.BroadcastBlockId;

/** Rehearses each job, in every task slot at once, while that pays and time is left. A round runs each stage once. */
final class Rounds {
    /** The share of the timeout after which no job is repeated. */
    private static final double REPEATING_SHARE = 0.8;

    private interface Lane<T> {
        T run(Scratch scratch) throws Exception;
    }

    private final Launcher launcher;
    private final int slots;
    private final long timeoutMillis;
    private long repeatMillisLeft;
    /** The first failure. A job that fails is dropped, and the others go on. */
    volatile String failure;
    /** Whether every job has been rehearsed once. */
    volatile boolean coveredAll;

    Rounds(Launcher launcher, int slots, long timeoutMillis, long repeatMillis) {
        this.launcher = launcher;
        this.slots = slots;
        this.timeoutMillis = timeoutMillis;
        repeatMillisLeft = repeatMillis;
    }

    void run(List<Recipe> recipes) throws Exception {
        Map<Recipe, Progress> unfinished = new LinkedHashMap<>();
        recipes.forEach(recipe -> unfinished.put(recipe, new Progress(recipe.steps.size())));
        for (int turn = 0; !unfinished.isEmpty(); turn++) {
            for (Map.Entry<Recipe, Progress> job : unfinished.entrySet()) {
                if (turn == 0 || wants(job.getValue())) {
                    takeTurn(job.getKey(), job.getValue(), turn);
                }
            }
            coveredAll = true;
            unfinished.values().removeIf(progress -> !wants(progress));
        }
    }

    private boolean wants(Progress progress) {
        return progress.pays && repeatMillisLeft > 0 && launcher.elapsedMillis() < REPEATING_SHARE * timeoutMillis;
    }

    /** One round or, for a stateful job, a few that pass their state on. */
    private void takeTurn(Recipe recipe, Progress progress, int turn) throws Exception {
        forgetHadoopSettings(recipe);
        List<Scratch> lanes = new ArrayList<>();
        try {
            while (lanes.size() < slots) {
                lanes.add(new Scratch(recipe, turn + lanes.size()));
            }
            boolean goesOn;
            do {
                long began = launcher.elapsedMillis();
                boolean succeeded = round(lanes, progress);
                if (turn > 0 || lanes.get(0).stateVersion > 0) {
                    repeatMillisLeft -= launcher.elapsedMillis() - began;
                }
                goesOn = succeeded && wants(progress);
            } while (goesOn && !inEverySlot(lanes, Scratch::nextStateVersion).contains(false));
        } finally {
            inEverySlot(lanes, Scratch::remove);
        }
    }

    /** Says whether it succeeded. */
    private boolean round(List<Scratch> lanes, Progress progress) throws Exception {
        long began = launcher.elapsedMillis();
        long cpuBefore = launcher.cpuNanos.get();
        String error = inEverySlot(lanes, lane -> runSteps(lane, progress.rows)).stream()
                .filter(Objects::nonNull).findFirst().orElse(null);
        if (error == null) {
            long cpuMillis = TimeUnit.NANOSECONDS.toMillis(launcher.cpuNanos.get() - cpuBefore);
            progress.record(cpuMillis / slots, launcher.elapsedMillis() - began);
        } else if (lanes.get(0).stateVersion == 0) {  // Later, the cause is a stage cut short, which left no state.
            failure = failure == null ? error : failure;
            progress.pays = false;
        }
        return error == null;
    }

    /** Gives the first error, or null. */
    private String runSteps(Scratch scratch, int rows) throws Exception {
        for (Step step : scratch.recipe.steps) {
            String error = launcher.run(step.name, scratch.recipe, task -> Rehearsal.run(step, scratch, rows, task));
            if (error != null) {
                return step.name + ": " + error;
            }
        }
        return null;
    }

    /** Each batch of a stream fetches and decodes them anew, which is slow until it is compiled. So each turn does. */
    private static void forgetHadoopSettings(Recipe recipe) {
        for (long id : recipe.hadoopSettings) {
            SparkEnv.get().blockManager().removeBroadcast(id, true);
            SparkEnv.get().broadcastManager().cachedValues().remove(new BroadcastBlockId(id, ""));
        }
    }

    /** Each slot's tasks need a thread and a Python worker of their own. */
    private static <T> List<T> inEverySlot(List<Scratch> lanes, Lane<T> work) throws Exception {
        List<Future<T>> started = new ArrayList<>();
        for (Scratch lane : lanes) {
            started.add(Threads.start("obsdk-warm-up-" + started.size(), () -> work.run(lane)));
        }
        List<T> results = new ArrayList<>();
        ExecutionException failed = null;
        for (Future<T> lane : started) {
            try {
                results.add(lane.get());
            } catch (ExecutionException thrown) {
                failed = thrown;  // The others may still write to their scratch space.
            }
        }
        if (failed != null) {
            throw failed;
        }
        return results;
    }
}
