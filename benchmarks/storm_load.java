import java.lang.management.ManagementFactory;
import java.lang.reflect.Field;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.storm.Config;
import org.apache.storm.LocalCluster;
import org.apache.storm.hooks.BaseTaskHook;
import org.apache.storm.hooks.ITaskHook;
import org.apache.storm.spout.SpoutOutputCollector;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.BasicOutputCollector;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.TopologyBuilder;
import org.apache.storm.topology.base.BaseBasicBolt;
import org.apache.storm.topology.base.BaseRichSpout;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.tuple.Values;

/**
 * Usage: WordCount PAIRS MILLIS
 *
 * Runs an acked word count flat out, takes every task's hook off and puts it back in alternate slices of time,
 * and prints each pair's sentences a second without and with it. Last comes the capture's threads' share of CPU time.
 */
final class WordCount {
    private static final Map<TopologyContext, List<ITaskHook>> HOOKS = new ConcurrentHashMap<>();
    private static volatile long completed;

    public static void main(String[] args) throws Exception {
        int pairs = Integer.parseInt(args[0]);
        int millis = Integer.parseInt(args[1]);
        TopologyBuilder builder = new TopologyBuilder();
        builder.setSpout("Sentences", new Sentences());
        builder.setBolt("Split", new Split()).shuffleGrouping("Sentences");
        builder.setBolt("Count", new Count()).fieldsGrouping("Split", new Fields("word"));
        Config conf = new Config();
        conf.setMaxSpoutPending(1000);
        conf.setNumEventLoggers(0);
        conf.put(Config.TOPOLOGY_AUTO_TASK_HOOKS, List.of("obsdk.storm.TaskHook", Finder.class.getName()));
        new LocalCluster.Builder().withSupervisors(1).build().submitTopology("count", conf, builder.createTopology());
        while (completed == 0) {
            Thread.sleep(100);
        }
        HOOKS.values().forEach(hooks -> hooks.remove(hooks.size() - 1));
        for (int pair = -20_000 / millis / 2; pair < pairs; pair++) { // The first 20 seconds are for the JIT.
            boolean hookedFirst = pair % 2 == 0;
            double first = rate(hookedFirst, millis);
            double second = rate(!hookedFirst, millis);
            if (pair >= 0) {
                System.out.println("pair " + (hookedFirst ? second + " " + first : first + " " + second));
            }
        }
        System.out.println("own " + 100.0 * cpuNanos("obsdk") / cpuNanos(""));
        System.exit(0);
    }

    private static long cpuNanos(String prefix) {
        return Thread.getAllStackTraces().keySet().stream().filter(thread -> thread.getName().startsWith(prefix))
                .mapToLong(thread -> ManagementFactory.getThreadMXBean().getThreadCpuTime(thread.getId())).sum();
    }

    private static double rate(boolean hooked, int millis) throws Exception {
        Field field = TopologyContext.class.getDeclaredField("hooks");
        field.setAccessible(true);
        for (Map.Entry<TopologyContext, List<ITaskHook>> task : HOOKS.entrySet()) {
            field.set(task.getKey(), hooked ? task.getValue() : new ArrayList<>());
        }
        Thread.sleep(20);
        long before = completed;
        long began = System.nanoTime();
        Thread.sleep(millis);
        return (completed - before) * 1e9 / (System.nanoTime() - began);
    }

    /** Notes each task's list of hooks, the acker's included. It is then taken out, to leave the capture's alone. */
    public static final class Finder extends BaseTaskHook {
        @Override
        public void prepare(Map<String, Object> conf, TopologyContext context) {
            HOOKS.put(context, context.getHooks());
        }
    }

    static final class Sentences extends BaseRichSpout {
        private transient SpoutOutputCollector out;
        private long sent;

        @Override
        public void open(Map<String, Object> conf, TopologyContext context, SpoutOutputCollector out) {
            this.out = out;
        }

        @Override
        public void nextTuple() {
            out.emit(new Values("order " + sent % 1000 + " was paid today"), sent++);
        }

        @Override
        public void ack(Object id) {
            completed++;
        }

        @Override
        public void declareOutputFields(OutputFieldsDeclarer declarer) {
            declarer.declare(new Fields("sentence"));
        }
    }

    static final class Split extends BaseBasicBolt {
        @Override
        public void execute(Tuple tuple, BasicOutputCollector out) {
            for (String word : tuple.getString(0).split(" ")) {
                out.emit(new Values(word));
            }
        }

        @Override
        public void declareOutputFields(OutputFieldsDeclarer declarer) {
            declarer.declare(new Fields("word"));
        }
    }

    static final class Count extends BaseBasicBolt {
        private final Map<String, Long> counts = new HashMap<>();

        @Override
        public void execute(Tuple tuple, BasicOutputCollector out) {
            counts.merge(tuple.getString(0), 1L, Long::sum);
        }

        @Override
        public void declareOutputFields(OutputFieldsDeclarer declarer) {}
    }
}
