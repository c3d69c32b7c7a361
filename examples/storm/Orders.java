import java.io.File;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.storm.Config;
import org.apache.storm.generated.StormTopology;
import org.apache.storm.spout.SpoutOutputCollector;
import org.apache.storm.task.OutputCollector;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.TopologyBuilder;
import org.apache.storm.topology.base.BaseRichBolt;
import org.apache.storm.topology.base.BaseRichSpout;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.tuple.Values;
import org.apache.storm.utils.Utils;

/**
 * Source -> Parse -> Slow -> Store, fed 100 tuples a second. The topology's name picks what is planted:
 *
 *   slow       Slow takes 25 ms a tuple on one executor, so it can do 40 a second
 *   fixed      the same, on the number of executors in -Dexecutors
 *   throttled  the same as slow, with at most 20 tuples pending
 *   skewed     Slow has four executors, but every tuple has the same key
 *   failing    Parse fails one tuple in ten
 *   dropping   Store never acks one tuple in ten
 *   crashing   Parse throws in the first two workers
 *   flood      Source emits 100 times as fast, and Parse fails one tuple in ten
 *   swamped    Source emits 200 times as fast, and Slow computes for 0.1 ms a tuple
 *   healthy    nothing
 */
final class Orders {
    static final int PER_SECOND = 100;
    /** What each topology's own code saw, by "NAME COMPONENT WHAT". */
    static final Map<String, AtomicLong> SEEN = new ConcurrentHashMap<>();

    static StormTopology topology(String name, long tuples) {
        boolean slow = List.of("slow", "fixed", "throttled", "skewed").contains(name);
        int executors = name.equals("fixed") ? Integer.getInteger("executors", 4) : name.equals("skewed") ? 4 : 1;
        TopologyBuilder builder = new TopologyBuilder();
        builder.setSpout("Source", new Source(name, tuples));
        builder.setBolt("Parse", new Step(name, 0)).setNumTasks(2).shuffleGrouping("Source");
        builder.setBolt("Slow", new Step(name, slow ? 25 : 0), executors).fieldsGrouping("Parse", new Fields("key"));
        builder.setBolt("Store", new Step(name, 0)).shuffleGrouping("Slow");
        return builder.createTopology();
    }

    static int perSecond(String name) {
        return PER_SECOND * (name.equals("flood") ? 100 : name.equals("swamped") ? 200 : 1);
    }

    static Config settings(String name) {
        Config conf = new Config();
        conf.put(Config.TOPOLOGY_ENABLE_MESSAGE_TIMEOUTS, true);
        conf.setMessageTimeoutSecs(name.equals("dropping") ? 3 : 300);
        conf.setNumEventLoggers(0);
        if (name.equals("throttled")) {
            conf.setMaxSpoutPending(20);
        }
        // By default idle executors spin, which starves a small machine.
        conf.put(Config.TOPOLOGY_BOLT_WAIT_STRATEGY, "org.apache.storm.policy.WaitStrategyPark");
        conf.put(Config.TOPOLOGY_BOLT_WAIT_PARK_MICROSEC, 5000);
        return conf;
    }

    static AtomicLong seen(String name, String component, String what) {
        return SEEN.computeIfAbsent(name + " " + component + " " + what, key -> new AtomicLong());
    }

    static final class Source extends BaseRichSpout {
        private final String name;
        private final long tuples;
        private transient SpoutOutputCollector out;
        private long began;
        private long sent;

        Source(String name, long tuples) {
            this.name = name;
            this.tuples = tuples;
        }

        @Override
        public void open(Map<String, Object> conf, TopologyContext context, SpoutOutputCollector out) {
            this.out = out;
            began = System.nanoTime();
        }

        @Override
        public void nextTuple() {
            if (sent < tuples && sent < (System.nanoTime() - began) * perSecond(name) / 1e9) {
                out.emit(new Values(name.equals("skewed") ? 0 : sent, sent), sent);
                sent++;
                seen(name, "Source", "emitted").incrementAndGet();
            }
        }

        @Override
        public void ack(Object id) {
            seen(name, "Source", "acked").incrementAndGet();
        }

        @Override
        public void fail(Object id) {
            seen(name, "Source", "failed").incrementAndGet();
        }

        @Override
        public void declareOutputFields(OutputFieldsDeclarer declarer) {
            declarer.declare(new Fields("key", "number"));
        }
    }

    static final class Step extends BaseRichBolt {
        private final String name;
        private final int millis;
        private transient OutputCollector out;
        private String component;
        private long noise;

        Step(String name, int millis) {
            this.name = name;
            this.millis = millis;
        }

        @Override
        public void prepare(Map<String, Object> conf, TopologyContext context, OutputCollector out) {
            this.out = out;
            component = context.getThisComponentId();
        }

        @Override
        public void execute(Tuple tuple) {
            long number = tuple.getLong(1);
            if (millis > 0) {
                Utils.sleep(millis);
            }
            if (is("swamped", "Slow")) {
                spin(100_000);
            }
            seen(name, component, "executed").incrementAndGet();
            if (is("crashing", "Parse") && number == 200 && (isNew("crash-1") || isNew("crash-2"))) {
                throw new IllegalStateException("planted crash");
            }
            if ((is("failing", "Parse") || is("flood", "Parse")) && number % 10 == 0) {
                out.fail(tuple);
            } else if (!(is("dropping", "Store") && number % 10 == 0)) {
                out.emit(tuple, tuple.getValues());
                out.ack(tuple);
            }
        }

        private void spin(long nanos) {
            for (long end = System.nanoTime() + nanos; System.nanoTime() < end; ) {
                for (int i = 0; i < 1000; i++) {
                    noise = noise * 31 + (noise >>> 7) + 1;
                }
            }
        }

        private boolean is(String topology, String bolt) {
            return name.equals(topology) && component.equals(bolt);
        }

        private static boolean isNew(String marker) {
            try {
                return new File(System.getProperty("storm.home"), marker).createNewFile();
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
        }

        @Override
        public void declareOutputFields(OutputFieldsDeclarer declarer) {
            declarer.declare(new Fields("key", "number"));
        }
    }
}
