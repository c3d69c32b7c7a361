package obsdk.spark.warmup;

import java.lang.management.CompilationMXBean;
import java.lang.management.ManagementFactory;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Future;
import obsdk.spark.warmup.Recipe.Step;

/** Rehearses each job, on every core at once, until it has stopped getting faster. */
final class Rounds {
    private static final int MAX_ROUNDS = 40;
    /** A job is warm once this many rounds in a row have not been a tenth faster than its best. */
    private static final int PATIENCE = 4;
    private static final int QUIET_MILLIS = 100;
    private static final int MAX_QUIET_WAITS = 20;

    private final Launcher launcher;
    private final int lanes;
    private final long enough;
    private volatile String failure;

    /** After {@code enough}, by System.nanoTime, no job is rehearsed a second time. */
    Rounds(Launcher launcher, int cores, long enough) {
        this.launcher = launcher;
        this.enough = enough;
        lanes = cores;
    }

    /** Gives the first failure, or null. A job that fails is dropped, and the others go on. */
    String run(List<Recipe> recipes) throws Exception {
        long[] best = new long[recipes.size()];
        int[] stalled = new int[recipes.size()];
        for (int round = 0; round < MAX_ROUNDS; round++) {
            for (int at = 0; at < recipes.size(); at++) {
                long began = System.nanoTime();
                if (round == 0 || stalled[at] < PATIENCE && began < enough) {
                    boolean succeeded = onEveryCore(recipes.get(at), round);
                    long took = System.nanoTime() - began;
                    boolean faster = round == 0 || took < 0.9 * best[at];
                    best[at] = faster ? took : best[at];
                    stalled[at] = !succeeded ? PATIENCE : faster ? 0 : stalled[at] + 1;
                }
            }
        }
        awaitCompiler();
        return failure;
    }

    /** Each core's tasks need a thread and a Python worker of their own. */
    private boolean onEveryCore(Recipe recipe, int round) throws Exception {
        List<Future<Boolean>> started = new ArrayList<>();
        for (int lane = 0; lane < lanes; lane++) {
            int choice = round + lane;
            started.add(Threads.start("obsdk-warm-up-" + lane, () -> rehearse(recipe, choice)));
        }
        boolean succeeded = true;
        for (Future<Boolean> lane : started) {
            succeeded &= lane.get();
        }
        return succeeded;
    }

    private boolean rehearse(Recipe recipe, int choice) throws Exception {
        try (Scratch scratch = new Scratch(recipe)) {
            do {
                for (Step step : recipe.steps) {
                    String error = launcher.run(step.name, recipe, new Rehearsal(step, scratch, choice));
                    if (error != null) {
                        // A stage cut short commits no state, so that there is none to load.
                        failure = failure == null && scratch.stateVersion == 0 ? step.name + ": " + error : failure;
                        return scratch.stateVersion > 0;
                    }
                }
            } while (scratch.nextStateVersion());
            return true;
        }
    }

    /** The JIT's backlog would take the CPU from the first real tasks. */
    private void awaitCompiler() throws InterruptedException {
        CompilationMXBean compiler = ManagementFactory.getCompilationMXBean();
        for (int waits = 0; waits < MAX_QUIET_WAITS && compiler != null && System.nanoTime() < enough; waits++) {
            long before = compiler.getTotalCompilationTime();
            Thread.sleep(QUIET_MILLIS);
            if (compiler.getTotalCompilationTime() - before < QUIET_MILLIS / 10) {
                return;
            }
        }
    }
}
