package obsdk.spark.warmup;

import java.util.List;
import obsdk.spark.warmup.Recipe.Part;
import obsdk.spark.warmup.Recipe.Step;
import org.apache.spark.Partition;
import org.apache.spark.ShuffleDependency;
import org.apache.spark.TaskContext;
import org.apache.spark.sql.catalyst.expressions.codegen.CodeAndComment;
import org.apache.spark.sql.catalyst.expressions.codegen.CodeGenerator;
import org.apache.spark.sql.execution.datasources.WriteJobDescription;
import scala.collection.Iterator;

/** One stage, run once on a little data. */
final class Rehearsal {
    /** A join or an explode can make any number of rows from a few. */
    private static final int MAX_OUTPUT_ROWS = 100_000;

    private Rehearsal() {}

    @SuppressWarnings("unchecked")
    static void run(Step step, Scratch scratch, int rows, TaskContext task) throws Exception {
        IsolatingInput input = new IsolatingInput(step, scratch, rows);
        List<Part> parts = (List<Part>) ((Object[]) input.readObject())[2];
        // Production finds this code in Spark's cache, even where the operator may not run here.
        for (CodeAndComment code : input.code) {
            CodeGenerator.compile(code);
        }
        for (Part part : parts) {
            if (part.partitions.length > 0) {
                run(part, scratch, task);
            }
        }
    }

    private static void run(Part part, Scratch scratch, TaskContext task) throws Exception {
        Partition partition = part.partitions[scratch.choice % part.partitions.length];
        Sample rdd = Sample.of(part.rdd, MAX_OUTPUT_ROWS);
        if (part.output instanceof ShuffleDependency) {
            boolean remote = (scratch.choice + scratch.stateVersion) % 2 == 1;
            ScratchShuffle.write(rdd, partition, (ShuffleDependency<?, ?, ?>) part.output, task, remote);
            return;
        }
        Iterator<Object> output = rdd.iterator(partition, task);
        if (part.output instanceof WriteJobDescription) {
            ScratchFile.write(output, (WriteJobDescription) part.output, scratch.path("rows-" + task.taskAttemptId()));
        }
        while (output.hasNext()) {
            task.killTaskIfInterrupted();
            output.next();
        }
    }
}
