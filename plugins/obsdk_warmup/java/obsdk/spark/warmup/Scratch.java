package obsdk.spark.warmup;

import java.io.File;
import java.io.IOException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.spark.SparkEnv;
import org.apache.spark.network.util.JavaUtils;
import org.apache.spark.util.Utils;

/** What one rehearsal of a job writes to in place of the job's own shuffles, state and files. */
final class Scratch {
    private static final String STATE_STORE = "org.apache.spark.sql.execution.streaming.state.StateStore";
    private static final int LAST_STATE_VERSION = 4;
    private static final AtomicInteger NEXT_SHUFFLE = new AtomicInteger(2_000_000_000);

    final Recipe recipe;
    /** Picks the partition, and whether a shuffle is read locally. */
    final int choice;
    final UUID runId = UUID.randomUUID();
    final File directory;
    long stateVersion;
    /** Whether state is loaded by the ids of its checkpoints, which only the driver keeps. */
    boolean stateHasIds;
    private final Map<Integer, Integer> shuffles = new HashMap<>();

    Scratch(Recipe recipe, int choice) throws IOException {
        this.recipe = recipe;
        this.choice = choice;
        directory = new File(Utils.getLocalDir(SparkEnv.get().conf()), "obsdk-warm-up-" + runId).getAbsoluteFile();
        if (!directory.mkdirs()) {
            throw new IOException(directory + " cannot be made");
        }
    }

    int shuffleId(int real) {
        return shuffles.computeIfAbsent(real, id -> NEXT_SHUFFLE.incrementAndGet());
    }

    String path(String name) {
        return "file:" + new File(directory, name).getPath();
    }

    /** A stateful job runs on, as a new executor's batches do: the first loads its state, and the rest have it. */
    boolean nextStateVersion() throws Exception {
        if (recipe.statePaths.isEmpty() || stateHasIds || stateVersion == LAST_STATE_VERSION) {
            return false;
        }
        releaseShuffles();
        if (stateVersion++ == 0) {
            unloadStateStores();
        }
        return true;
    }

    Void remove() throws Exception {
        try {
            releaseShuffles();
            if (!recipe.statePaths.isEmpty()) {
                unloadStateStores();
            }
        } finally {
            JavaUtils.deleteRecursively(directory);
        }
        return null;
    }

    private void releaseShuffles() {
        for (int id : shuffles.values()) {
            SparkEnv.get().mapOutputTracker().unregisterShuffle(id);
            SparkEnv.get().shuffleManager().unregisterShuffle(id);
        }
        shuffles.clear();
    }

    @SuppressWarnings("unchecked")
    private void unloadStateStores() throws Exception {
        scala.collection.mutable.Map<Object, Object> loaded = (scala.collection.mutable.Map<Object, Object>)
                Internals.get(Internals.scalaObject(STATE_STORE), "loadedProviders");
        List<Object> providers = new ArrayList<>();
        synchronized (loaded) {
            for (Object id : Internals.list(loaded.keys())) {
                if (runId.equals(Internals.get(id, "queryRunId"))) {
                    providers.add(loaded.remove(id).get());
                }
            }
        }
        for (Object provider : providers) {
            Internals.call(provider, "close");
        }
        Object coordinator = Internals.call(Internals.scalaObject(STATE_STORE + "CoordinatorRef"), "forExecutor",
                SparkEnv.get());
        Internals.call(coordinator, "deactivateInstances", runId);
    }
}
