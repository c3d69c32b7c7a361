package obsdk.spark.warmup;

import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.ObjectInputStream;
import java.io.ObjectStreamClass;
import java.math.BigInteger;
import java.util.ArrayList;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import obsdk.spark.warmup.Recipe.Step;
import org.apache.spark.ShuffleDependency;
import org.apache.spark.broadcast.Broadcast;
import org.apache.spark.rdd.RDD;
import org.apache.spark.shuffle.ShuffleHandle;
import org.apache.spark.sql.catalyst.expressions.codegen.CodeAndComment;
import org.apache.spark.sql.execution.ShuffledRowRDD;
import org.apache.spark.sql.execution.SparkPlan;
import org.apache.spark.storage.StorageLevel;
import scala.Option;
import scala.Some;

/** Deserialises a stage, and cuts each object off from production as it appears. */
final class IsolatingInput extends ObjectInputStream {
    /** The size of a range, which is the one input that generated code makes by itself. */
    private static final Pattern RANGE = Pattern.compile(
            "numSlice = java.math.BigInteger.valueOf\\((\\d+)L\\);\\s*java.math.BigInteger numElement = "
                    + "java.math.BigInteger.valueOf\\((\\d+)L\\)");
    private static final String WATERMARK = "eventTimeWatermarkForEviction";
    private static final long CENTURY_MILLIS = TimeUnit.DAYS.toMillis(36_500);
    private static final AtomicLong NEXT_WATERMARK = new AtomicLong();

    /** The stage's generated code, as production has it. */
    final List<CodeAndComment> code = new ArrayList<>();
    private final Step step;
    private final Scratch scratch;
    private final int rows;

    /** Each of the stage's inputs will give at most {@code rows}. */
    IsolatingInput(Step step, Scratch scratch, int rows) throws IOException {
        super(new ByteArrayInputStream(step.graph));
        this.step = step;
        this.scratch = scratch;
        this.rows = rows;
        enableResolveObject(true);
    }

    @Override
    protected Class<?> resolveClass(ObjectStreamClass type) throws IOException, ClassNotFoundException {
        try {
            boolean ours = type.getName().startsWith("obsdk.");
            return ours ? super.resolveClass(type)
                    : Class.forName(type.getName(), false, Thread.currentThread().getContextClassLoader());
        } catch (ClassNotFoundException perhapsPrimitive) {
            return super.resolveClass(type);
        }
    }

    @Override
    protected Object resolveObject(Object each) throws IOException {
        if (each instanceof String) {
            return isolated((String) each);
        }
        if (each instanceof UUID) {
            return scratch.recipe.runIds.contains(each.toString()) ? scratch.runId : each;
        }
        if (each instanceof CodeAndComment) {
            code.add((CodeAndComment) each);
            return withShortRange((CodeAndComment) each);
        }
        if (each instanceof Broadcast && !scratch.recipe.runIds.isEmpty()) {
            return new IsolatedBroadcast((Broadcast<?>) each, scratch);
        }
        if (each instanceof ShuffleHandle || each instanceof ShuffleDependency) {
            isolateShuffle(each);
        } else if (each != null && Internals.set(each, "storeVersion", scratch.stateVersion)) {
            forgetCheckpointIds(each);
        } else if (each instanceof SparkPlan) {
            advanceWatermark(each);
        }
        return each instanceof RDD ? isolated((RDD<?>) each) : each;
    }

    private String isolated(String text) {
        for (String path : scratch.recipe.statePaths) {
            if (text.startsWith(path)) {
                return scratch.path("state-" + Integer.toHexString(path.hashCode())) + text.substring(path.length());
            }
        }
        return scratch.recipe.runIds.contains(text) ? scratch.runId.toString() : text;
    }

    private RDD<?> isolated(RDD<?> rdd) throws IOException {
        // Otherwise a sample would be cached as the whole partition.
        require(Internals.set(rdd, "storageLevel", StorageLevel.NONE()), rdd);
        require(Internals.set(rdd, "checkpointData", Option.empty()), rdd);
        int limit = step.permitted.contains(rdd.id()) ? rows : 0;
        if (limit > 0 && !step.inputs.contains(rdd.id())) {
            return rdd;
        }
        return rdd instanceof ShuffledRowRDD ? ShuffleSample.of((ShuffledRowRDD) rdd, limit) : Sample.of(rdd, limit);
    }

    private void isolateShuffle(Object shuffle) throws IOException {
        int id = scratch.shuffleId((Integer) Internals.get(shuffle, "shuffleId"));
        require(Internals.set(shuffle, "shuffleId", id), shuffle);
        if (shuffle instanceof ShuffleDependency) {
            // Push-based shuffle would send the blocks to other hosts.
            ((ShuffleDependency<?, ?, ?>) shuffle).setShuffleMergeAllowed(false);
            Internals.set(shuffle, "_shuffleMergeFinalized", false);
        }
    }

    private void forgetCheckpointIds(Object stateful) {
        for (String name : new String[] {"stateStoreCkptIds", "uniqueId"}) {
            Object ids = Internals.get(stateful, name);
            scratch.stateHasIds |= ids instanceof Option && ((Option<?>) ids).isDefined();
            Internals.set(stateful, name, Option.empty());
        }
        scratch.stateHasIds |= "2".equals(scratch.recipe.properties.get(
                "spark.sql.streaming.stateStore.checkpointFormatVersion"));
    }

    /**
     * A real batch compiles its watermark anew, and closes windows. So each round has its own, and every other one
     * closes them all. An operator that would call the job's function with false timeouts is left as it is.
     */
    private void advanceWatermark(Object operator) {
        Object watermark = Internals.get(operator, WATERMARK);
        if (watermark instanceof Some && !operator.getClass().getName().contains("WithState")) {
            long ahead = NEXT_WATERMARK.incrementAndGet() + scratch.stateVersion % 2 * CENTURY_MILLIS;
            Internals.set(operator, WATERMARK, Option.apply((Long) ((Some<?>) watermark).get() + ahead));
        }
    }

    private CodeAndComment withShortRange(CodeAndComment code) {
        Matcher range = RANGE.matcher(code.body());
        if (!range.find()) {
            return code;
        }
        BigInteger enough = new BigInteger(range.group(1)).multiply(BigInteger.valueOf(rows));
        return new CodeAndComment(code.body().substring(0, range.start(2)) + enough.min(new BigInteger(range.group(2)))
                + code.body().substring(range.end(2)), code.comment());
    }

    private static void require(boolean isolated, Object subject) throws IOException {
        if (!isolated) {
            throw new IOException(subject.getClass().getName() + " cannot be isolated in this version of Spark");
        }
    }
}
