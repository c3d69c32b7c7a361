import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.ObjectInputStream;
import java.io.ObjectOutputStream;
import java.io.Serializable;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.time.Duration;
import java.util.ArrayList;
import java.util.BitSet;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.functions.RichMapFunction;
import org.apache.flink.api.common.state.ListState;
import org.apache.flink.api.common.state.ListStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.connector.source.Boundedness;
import org.apache.flink.api.connector.source.ReaderOutput;
import org.apache.flink.api.connector.source.Source;
import org.apache.flink.api.connector.source.SourceReader;
import org.apache.flink.api.connector.source.SourceReaderContext;
import org.apache.flink.api.connector.source.SourceSplit;
import org.apache.flink.api.connector.source.SplitEnumerator;
import org.apache.flink.api.connector.source.SplitEnumeratorContext;
import org.apache.flink.core.io.InputStatus;
import org.apache.flink.core.io.SimpleVersionedSerializer;
import org.apache.flink.runtime.state.FunctionInitializationContext;
import org.apache.flink.runtime.state.FunctionSnapshotContext;
import org.apache.flink.streaming.api.checkpoint.CheckpointedFunction;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.datastream.SingleOutputStreamOperator;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.co.CoMapFunction;
import org.apache.flink.streaming.api.functions.sink.v2.DiscardingSink;
import org.apache.flink.streaming.api.windowing.assigners.TumblingEventTimeWindows;
import org.apache.flink.util.Collector;

/**
 * Endless jobs that read a log which grows at a steady rate. Each argument starts one, as
 * NAME:GRAPH:RECORDS_A_SECOND:PARALLELISM. Their operators wait rather than compute, but for "computing".
 */
public class Scaled {
    private static final String PADDING = " is padded, so that a few records fill a network buffer".repeat(4);
    private static final Semaphore POOL = new Semaphore(1, true);
    private static final ThreadLocal<Long> OVERSLEPT = ThreadLocal.withInitial(() -> 0L);

    public static void main(String[] args) throws Exception {
        for (String job : args) {
            String[] parts = job.split(":");
            StreamExecutionEnvironment env = StreamExecutionEnvironment.getExecutionEnvironment();
            env.setParallelism(1);
            if (!parts[1].equals("unsaved")) {
                env.enableCheckpointing(2_000);
            }
            build(env, parts[0], parts[1], Double.parseDouble(parts[2]), Integer.parseInt(parts[3]))
                    .sinkTo(new DiscardingSink<>()).name("Out");
            env.executeAsync(parts[0]);
        }
    }

    private static DataStream<String> build(StreamExecutionEnvironment env, String job, String graph, double rate, int width) {
        DataStream<String> log = read(env, "Log", graph.matches("joined|branched") ? rate * 0.75 : rate, graph.equals("idle") ? 2 : 1);
        SingleOutputStreamOperator<String> work;
        switch (graph) {
            case "chained":
                return log.rebalance().map(r -> pause(r, 4)).name(job + " work").setParallelism(width)
                        .filter(r -> Integer.bitCount(number(r)) % 2 == 0).setParallelism(width)
                        .map(r -> pause(r, 12)).setParallelism(width).rebalance();
            case "shuffled":
                work = log.rebalance().flatMap(Scaled::twice, Types.STRING).name(job + " split").setParallelism(width)
                        .rebalance().map(r -> pause(r, 5));
                break;
            case "windowed":
            case "idle":
                work = log.keyBy(r -> number(r) % 50)
                        .window(TumblingEventTimeWindows.of(Duration.ofSeconds(20))).reduce((a, b) -> pause(a, 10));
                break;
            case "joined":
                work = log.connect(read(env, "Other", rate * 0.25, 1)).keyBy(Scaled::number, Scaled::number).map(new Join());
                break;
            case "skewed":
                work = log.keyBy(r -> number(r) % 5 == 0 ? number(r) : -1).map(r -> pause(r, 10));
                break;
            case "calling":
                work = log.rebalance().map(new Call());
                break;
            case "pooled":
                work = log.rebalance().map(Scaled::borrow);
                break;
            case "computing":
                work = log.rebalance().map(Scaled::compute);
                break;
            case "branched":
                log.rebalance().filter(r -> Integer.bitCount(number(r)) % 2 == 0).slotSharingGroup("audit").map(r -> pause(r, 8))
                        .name(job + " audit").sinkTo(new DiscardingSink<>());
                work = log.union(read(env, "Other", rate * 0.25, 1)).rebalance().map(r -> pause(r, 10));
                break;
            case "capped":
                work = log.keyBy(Scaled::number).map(r -> pause(r, 10)).setMaxParallelism(width);
                break;
            case "bursting":
                work = log.keyBy(r -> number(r) / 4).window(TumblingEventTimeWindows.of(Duration.ofSeconds(15)))
                        .reduce((a, b) -> a).name("Window").rebalance().map(r -> pause(r, 40));
                break;
            case "failing":
                work = log.rebalance().map(new Fail());
                break;
            case "leaking":
                work = log.keyBy(Scaled::number).reduce((a, b) -> a);
                break;
            default:
                return log.rebalance().map(r -> pause(r, 10)).name(job + " work").setParallelism(width)
                        .rebalance().map(new Tally()).name("Tally");
        }
        return work.name(job + " work").setParallelism(width).rebalance();
    }

    /** The log has one partition, so a second subtask is idle. */
    private static DataStream<String> read(StreamExecutionEnvironment env, String name, double rate, int width) {
        long start = System.currentTimeMillis();
        WatermarkStrategy<String> times = WatermarkStrategy.<String>forMonotonousTimestamps()
                .withTimestampAssigner((record, ignored) -> start + (long) (number(record) * 1000 / rate));
        return env.fromSource(new Log(start, rate), times, name, Types.STRING).setParallelism(width);
    }

    private static int number(String record) {
        return Integer.parseInt(record.substring(0, record.indexOf(' ')));
    }

    /** It takes that long on average, however late a loaded machine wakes it. */
    private static String pause(String record, int milliseconds) throws InterruptedException {
        long due = System.nanoTime() + milliseconds * 1_000_000L - OVERSLEPT.get();
        TimeUnit.NANOSECONDS.sleep(due - System.nanoTime());
        OVERSLEPT.set(Math.min(System.nanoTime() - due, 500_000_000));
        return record;
    }

    private static void twice(String record, Collector<String> out) throws InterruptedException {
        out.collect(pause(record, 6));
        out.collect(record);
    }

    private static String borrow(String record) throws InterruptedException {
        POOL.acquire();
        try {
            return pause(record, 10);
        } finally {
            POOL.release();
        }
    }

    private static String compute(String record) {
        long value = record.length();
        for (int i = 0; i < 2_000_000; i++) {
            value = value * 6364136223846793005L + (value >>> 7);
        }
        return value == 0 ? "" : record;
    }

    static class Join implements CoMapFunction<String, String, String> {
        public String map1(String record) throws InterruptedException {
            return pause(record, 10);
        }

        public String map2(String record) throws InterruptedException {
            return pause(record, 10);
        }
    }

    /** Each attempt fails after 25 s. */
    static class Fail extends RichMapFunction<String, String> {
        private transient long opened;

        @Override
        public void open(OpenContext context) {
            opened = System.currentTimeMillis();
        }

        @Override
        public String map(String record) throws InterruptedException {
            if (System.currentTimeMillis() > opened + 25_000) {
                throw new IllegalStateException("planted");
            }
            return pause(record, 10);
        }
    }

    /** Asks a server on loopback, which takes 50 ms to answer. */
    static class Call extends RichMapFunction<String, String> {
        private transient Socket socket;

        @Override
        public void open(OpenContext context) throws IOException {
            try (ServerSocket server = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
                socket = new Socket(server.getInetAddress(), server.getLocalPort());
                Socket accepted = server.accept();
                new Thread(() -> serve(accepted)).start();
            }
        }

        private static void serve(Socket client) {
            try (client) {
                while (client.getInputStream().read() >= 0) {
                    Thread.sleep(50);
                    client.getOutputStream().write(1);
                }
            } catch (IOException | InterruptedException closed) {
                // Its caller has gone.
            }
        }

        @Override
        public String map(String record) throws IOException {
            socket.getOutputStream().write(1);
            socket.getInputStream().read();
            return record;
        }

        @Override
        public void close() throws IOException {
            socket.close();
        }
    }

    /** Its gauge `whole` is the number of the first record that has not come; it fails on one that comes twice. */
    static class Tally extends RichMapFunction<String, String> implements CheckpointedFunction {
        private transient ListState<byte[]> saved;
        private transient BitSet seen;
        private transient volatile int whole;

        @Override
        public void initializeState(FunctionInitializationContext context) throws Exception {
            saved = context.getOperatorStateStore().getListState(new ListStateDescriptor<>("seen", byte[].class));
            seen = new BitSet();
            saved.get().forEach(bytes -> seen.or(BitSet.valueOf(bytes)));
            getRuntimeContext().getMetricGroup().gauge("whole", () -> whole);
        }

        @Override
        public void snapshotState(FunctionSnapshotContext context) throws Exception {
            saved.update(List.of(seen.toByteArray()));
        }

        @Override
        public String map(String record) {
            if (seen.get(number(record))) {
                throw new IllegalStateException("twice: " + number(record));
            }
            seen.set(number(record));
            whole = seen.nextClearBit(whole);
            return record;
        }
    }

    static class Offset implements SourceSplit, Serializable {
        final long next;

        Offset(long next) {
            this.next = next;
        }

        public String splitId() {
            return "0";
        }
    }

    static class Log implements Source<String, Offset, ArrayList<Offset>> {
        private final long start;
        private final double rate;

        Log(long start, double rate) {
            this.start = start;
            this.rate = rate;
        }

        public Boundedness getBoundedness() {
            return Boundedness.CONTINUOUS_UNBOUNDED;
        }

        public SourceReader<String, Offset> createReader(SourceReaderContext context) {
            return new Reader(this, context);
        }

        public SplitEnumerator<Offset, ArrayList<Offset>> createEnumerator(SplitEnumeratorContext<Offset> context) {
            return new Dealer(context, new ArrayList<>(List.of(new Offset(0))));
        }

        public SplitEnumerator<Offset, ArrayList<Offset>> restoreEnumerator(
                SplitEnumeratorContext<Offset> context, ArrayList<Offset> undealt) {
            return new Dealer(context, undealt);
        }

        public SimpleVersionedSerializer<Offset> getSplitSerializer() {
            return new Serializer<>();
        }

        public SimpleVersionedSerializer<ArrayList<Offset>> getEnumeratorCheckpointSerializer() {
            return new Serializer<>();
        }
    }

    /** Its gauge `position` is "milliseconds:records read", which shows its rate without Flink's own metrics. */
    static class Reader implements SourceReader<String, Offset> {
        private final Log log;
        private final SourceReaderContext context;
        private volatile long next = -1;

        Reader(Log log, SourceReaderContext context) {
            this.log = log;
            this.context = context;
            context.metricGroup().setPendingRecordsGauge(this::pending);
            context.metricGroup().gauge("position", () -> System.currentTimeMillis() + ":" + Math.max(next, 0));
        }

        private long pending() {
            return next < 0 ? 0 : Math.max((long) ((System.currentTimeMillis() - log.start) * log.rate / 1000) - next, 0);
        }

        public InputStatus pollNext(ReaderOutput<String> output) {
            if (pending() == 0) {
                return InputStatus.NOTHING_AVAILABLE;
            }
            context.metricGroup().getIOMetricGroup().getNumRecordsInCounter().inc();
            output.collect(next++ + PADDING);
            return InputStatus.MORE_AVAILABLE;
        }

        public CompletableFuture<Void> isAvailable() {
            return new CompletableFuture<Void>().completeOnTimeout(null, 50, TimeUnit.MILLISECONDS);
        }

        public List<Offset> snapshotState(long checkpoint) {
            return next < 0 ? List.of() : List.of(new Offset(next));
        }

        public void addSplits(List<Offset> splits) {
            next = splits.get(0).next;
        }

        public void start() {}

        public void notifyNoMoreSplits() {}

        public void close() {}
    }

    static class Dealer implements SplitEnumerator<Offset, ArrayList<Offset>> {
        private final SplitEnumeratorContext<Offset> context;
        private final ArrayList<Offset> undealt;

        Dealer(SplitEnumeratorContext<Offset> context, ArrayList<Offset> undealt) {
            this.context = context;
            this.undealt = undealt;
        }

        public void addReader(int subtask) {
            if (!undealt.isEmpty()) {
                context.assignSplit(undealt.remove(0), subtask);
            }
        }

        public void addSplitsBack(List<Offset> splits, int subtask) {
            undealt.addAll(splits);
        }

        public ArrayList<Offset> snapshotState(long checkpoint) {
            return new ArrayList<>(undealt);
        }

        public void start() {}

        public void handleSplitRequest(int subtask, String host) {}

        public void close() {}
    }

    static class Serializer<T> implements SimpleVersionedSerializer<T> {
        public int getVersion() {
            return 1;
        }

        public byte[] serialize(T value) throws IOException {
            ByteArrayOutputStream bytes = new ByteArrayOutputStream();
            try (ObjectOutputStream out = new ObjectOutputStream(bytes)) {
                out.writeObject(value);
            }
            return bytes.toByteArray();
        }

        @SuppressWarnings("unchecked")
        public T deserialize(int version, byte[] bytes) throws IOException {
            try {
                return (T) new ObjectInputStream(new ByteArrayInputStream(bytes)).readObject();
            } catch (ClassNotFoundException error) {
                throw new IOException(error);
            }
        }
    }
}
