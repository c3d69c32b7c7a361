package obsdk.spark.warmup;

import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.spark.SparkContext;
import org.apache.spark.api.plugin.DriverPlugin;
import org.apache.spark.api.plugin.PluginContext;
import org.apache.spark.scheduler.SparkListener;
import org.apache.spark.scheduler.SparkListenerExecutorRemoved;
import org.apache.spark.scheduler.SparkListenerJobStart;

/** Learns the application's jobs, hands them to new executors, and records how each warm-up went. */
final class DriverSide extends SparkListener implements DriverPlugin {
    /** When each executor that is warming up began. */
    private final Map<String, Long> warming = new ConcurrentHashMap<>();
    /** The broadcasts that each of them reads, which Spark would clean up once a newer recipe had replaced its own. */
    private final Map<String, List<Object>> lent = new ConcurrentHashMap<>();
    private final Set<String> joined = ConcurrentHashMap.newKeySet();
    private SparkContext spark;
    private Requests requests;
    /** Null if warm-up is turned off. */
    private Cookbook cookbook;
    private Carrier carrier;
    private String fault;

    @Override
    public Map<String, String> init(SparkContext context, PluginContext plugin) {
        spark = context;
        if (spark.isLocal()) {
            Outcome.LOG.warn("Warm-up does nothing in local mode, which has no executor JVMs");
            return Collections.emptyMap();
        }
        try {
            cookbook = Options.warms(spark.conf()) ? new Cookbook(spark) : null;
            // On a queue of its own it can neither delay the job's listeners nor make them drop events.
            spark.listenerBus().addToQueue(this, "warmUp");
        } catch (Throwable failure) {
            fault = Outcome.describe(failure);
            Outcome.LOG.warn("Executors will join cold: {}", fault);
        }
        if (Options.scales(spark.conf())) {
            offerScaling();
        }
        return Collections.emptyMap();
    }

    /** The settings reach the event log and the capture, where `obsdk scale` finds the directory or the fault. */
    private void offerScaling() {
        try {
            Resizer resizer = new Resizer(spark, joined);
            requests = new Requests(spark.conf(), resizer);
            resizer.startSmall();
        } catch (Throwable failure) {
            String why = Outcome.describe(failure).replace("java.lang.IllegalArgumentException: ", "");
            spark.conf().set("spark.obsdk.scale.fault", why);
            Outcome.LOG.warn("This job cannot be scaled: {}", why);
        }
    }

    @Override
    public void shutdown() {
        if (requests != null) {
            requests.close();
        }
    }

    @Override
    public void onJobStart(SparkListenerJobStart job) {
        try {
            if (cookbook != null) {
                cookbook.learn(job);
            }
        } catch (Throwable failure) {
            cookbook.lastFailure = Outcome.describe(failure);
        }
    }

    @Override
    public void onExecutorRemoved(SparkListenerExecutorRemoved removed) {
        if (warming.containsKey(removed.executorId())) {
            record(new Outcome(removed.executorId(), "lost", removed.reason()));
        }
        joined.remove(removed.executorId());
    }

    /** An executor sends its id to ask for work, and then its outcome. */
    @Override
    public Object receive(Object message) throws Exception {
        if (message instanceof String) {
            warming.put((String) message, System.currentTimeMillis());
            return Bytes.of(work((String) message));
        }
        record((Outcome) Bytes.read((byte[]) message));
        return null;
    }

    /** A carrier and the recipes, or the outcome if there is nothing to do. */
    private Object work(String executor) {
        if (fault != null) {
            return new Outcome(executor, "failed", fault);
        }
        if (cookbook == null) {
            return new Outcome(executor, "skipped", Options.PREFIX + "warm_up.enabled is false");
        }
        try {
            List<Recipe> recipes = cookbook.recipes();
            if (recipes.isEmpty()) {
                return cookbook.lastFailure != null ? new Outcome(executor, "failed", cookbook.lastFailure)
                        : new Outcome(executor, "skipped", "there is no recent job to learn from");
            }
            List<Object> broadcasts = new ArrayList<>();
            recipes.forEach(recipe -> recipe.broadcasts.forEach(each -> broadcasts.add(each.get())));
            lent.put(executor, broadcasts);
            carrier = carrier == null ? new Carrier(spark) : carrier;
            return new Object[] {carrier, recipes};
        } catch (Throwable failure) {
            return new Outcome(executor, "failed", Outcome.describe(failure));
        }
    }

    private void record(Outcome outcome) {
        Long began = warming.remove(outcome.executor);
        lent.remove(outcome.executor);
        long now = System.currentTimeMillis();
        outcome.start = began == null ? now - (outcome.end - outcome.start) : began;
        outcome.end = now;
        outcome.log();
        spark.listenerBus().post(outcome);
        joined.add(outcome.executor);
    }
}
