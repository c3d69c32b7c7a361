import java.io.FileOutputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.locks.LockSupport;
import java.util.concurrent.locks.ReentrantLock;
import org.apache.storm.Config;
import org.apache.storm.LocalCluster;
import org.apache.storm.StormSubmitter;
import org.apache.storm.spout.SpoutOutputCollector;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.*;
import org.apache.storm.topology.base.*;
import org.apache.storm.tuple.*;

/**
 * Usage: Waiting local|submit NAME,PER_SECOND,PENDING,ROUTING,EXECUTORS,TASKS,MILLIS,STORE_MILLIS...
 *
 * Source -> Call -> Store, whose work is a sleep. ROUTING is shuffle, fields, hot (half have one key) or locked (the
 * calls queue for one lock). The source never replays, and Store lists each tuple in NAME.done.
 */
public final class Waiting {
    static final ReentrantLock SERVICE = new ReentrantLock(true);

    public static void main(String[] args) throws Exception {
        LocalCluster local = !args[0].equals("local") ? null : new LocalCluster.Builder().withNimbusDaemon()
                .withSupervisors(1).withPortsPerSupervisor(args.length)
                .withDaemonConf("supervisor.monitor.frequency.secs", 1).build();
        for (String spec : List.of(args).subList(1, args.length)) {
            String[] f = spec.split(",");
            String files = Path.of(f[0]).toAbsolutePath().toString();
            TopologyBuilder builder = new TopologyBuilder();
            builder.setSpout("Source", new Source(files, Integer.parseInt(f[1]), f[3].equals("hot")));
            BoltDeclarer call = builder.setBolt("Call", new Step(null, Integer.parseInt(f[6]), f[3].equals("locked")),
                    Integer.parseInt(f[4])).setNumTasks(Integer.parseInt(f[5]));
            if (List.of("fields", "hot").contains(f[3])) call.fieldsGrouping("Source", new Fields("key"));
            else call.shuffleGrouping("Source");
            builder.setBolt("Store", new Step(files, Integer.parseInt(f[7]), false)).setNumTasks(4).shuffleGrouping("Call");
            Config conf = new Config();
            conf.setMessageTimeoutSecs(5);
            conf.put(Config.TOPOLOGY_ENABLE_MESSAGE_TIMEOUTS, false);
            conf.setNumEventLoggers(0);
            if (!f[2].equals("0")) conf.setMaxSpoutPending(Integer.parseInt(f[2]));
            // By default idle executors spin, which starves a small machine.
            conf.put(Config.TOPOLOGY_BOLT_WAIT_STRATEGY, "org.apache.storm.policy.WaitStrategyPark");
            conf.put(Config.TOPOLOGY_BOLT_WAIT_PARK_MICROSEC, 10_000);
            conf.put(Config.TOPOLOGY_SPOUT_WAIT_PROGRESSIVE_LEVEL3_SLEEP_MILLIS, 10);
            if (local == null) StormSubmitter.submitTopology(f[0], conf, builder.createTopology());
            else local.submitTopology(f[0], conf, builder.createTopology());
        }
        if (local != null) Thread.currentThread().join();
        System.exit(0);
    }

    /** Tuples come due at a steady rate from its first start, and NAME.sent keeps its place across a restart. */
    static final class Source extends BaseRichSpout {
        final String files;
        final int perSecond;
        final boolean hot;
        final Random keys = new Random(1);
        transient SpoutOutputCollector out;
        long began;
        long sent;

        Source(String files, int perSecond, boolean hot) {
            this.files = files;
            this.perSecond = perSecond;
            this.hot = hot;
        }

        public void open(Map<String, Object> conf, TopologyContext context, SpoutOutputCollector out) {
            this.out = out;
            try {
                String[] place = Files.readString(Path.of(files + ".sent")).split(" ");
                began = Long.parseLong(place[0]);
                sent = Long.parseLong(place[1]);
            } catch (IOException firstStart) {
                sent = 0;
            }
        }

        public void nextTuple() {
            began = began == 0 ? System.currentTimeMillis() : began;
            if (sent < (System.currentTimeMillis() - began) * perSecond / 1000) {
                out.emit(new Values(hot && sent % 2 == 0 ? 0 : keys.nextInt(), sent), sent++);
            }
        }

        public void deactivate() {
            try {
                Files.writeString(Path.of(files + ".sent"), began + " " + sent);
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
        }

        public void declareOutputFields(OutputFieldsDeclarer declarer) {
            declarer.declare(new Fields("key", "number"));
        }
    }

    static final class Step extends BaseBasicBolt {
        final String files;
        final int millis;
        final boolean locked;
        long overslept;

        Step(String files, int millis, boolean locked) {
            this.files = files;
            this.millis = millis;
            this.locked = locked;
        }

        /** It takes that long on average, however late a loaded machine wakes it. */
        void pause() {
            long due = System.nanoTime() + millis * 1_000_000L - overslept;
            while (System.nanoTime() < due) LockSupport.parkNanos(due - System.nanoTime());
            overslept = Math.min(System.nanoTime() - due, millis * 500_000L);
        }

        public void execute(Tuple tuple, BasicOutputCollector out) {
            if (locked) SERVICE.lock();
            try {
                if (millis > 0) pause();
            } finally {
                if (locked) SERVICE.unlock();
            }
            if (files == null) {
                out.emit(tuple.getValues());
                return;
            }
            try (FileOutputStream done = new FileOutputStream(files + ".done", true)) {
                done.write((System.currentTimeMillis() + " " + tuple.getLong(1) + "\n").getBytes());
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
        }

        public void declareOutputFields(OutputFieldsDeclarer declarer) {
            declarer.declare(new Fields("key", "number"));
        }
    }
}
