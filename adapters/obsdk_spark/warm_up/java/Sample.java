package obsdk.spark.warmup;

import java.lang.reflect.Field;
import java.lang.reflect.Modifier;
import org.apache.spark.Partition;
import org.apache.spark.TaskContext;
import org.apache.spark.rdd.RDD;
import org.apache.spark.sql.execution.CoalescedPartitionSpec;
import org.apache.spark.sql.execution.ShuffledRowRDD;
import org.apache.spark.sql.execution.ShuffledRowRDDPartition;
import org.apache.spark.sql.vectorized.ColumnarBatch;
import org.objenesis.ObjenesisHelper;
import scala.Option;
import scala.collection.AbstractIterator;
import scala.collection.Iterator;

/** Stands in for an RDD, and gives only its first rows. With a limit of 0 the RDD is never computed. */
final class Sample extends RDD<Object> {
    private static final long serialVersionUID = 1;

    private transient RDD<Object> whole;
    private transient int limit;

    private Sample() {
        super(null, null);
    }

    @SuppressWarnings("unchecked")
    static Sample of(RDD<?> whole, int limit) {
        // An RDD's constructor needs the driver's SparkContext.
        Sample sample = ObjenesisHelper.newInstance(Sample.class);
        for (Field field : RDD.class.getDeclaredFields()) {
            if (!Modifier.isStatic(field.getModifiers())) {
                try {
                    field.setAccessible(true);
                    field.set(sample, field.get(whole));
                } catch (IllegalAccessException refused) {
                    throw new IllegalStateException(refused);
                }
            }
        }
        sample.whole = (RDD<Object>) whole;
        sample.limit = limit;
        return sample;
    }

    @Override
    public Iterator<Object> compute(Partition partition, TaskContext task) {
        Iterator<Object> rows = limit == 0 ? null : whole.iterator(widened(partition), task);
        return new AbstractIterator<Object>() {
            private int left = limit;

            @Override
            public boolean hasNext() {
                return left > 0 && rows.hasNext();
            }

            @Override
            public Object next() {
                Object row = rows.next();
                left -= row instanceof ColumnarBatch ? ((ColumnarBatch) row).numRows() : 1;
                return row;
            }
        };
    }

    /** A sample is spread thin over a shuffle's partitions, so one task reads them all. */
    private Partition widened(Partition partition) {
        if (!((RDD<?>) whole instanceof ShuffledRowRDD)) {
            return partition;
        }
        int count = ((ShuffledRowRDD) (RDD<?>) whole).dependency().partitioner().numPartitions();
        return new ShuffledRowRDDPartition(partition.index(), new CoalescedPartitionSpec(0, count, Option.empty()));
    }

    @Override
    public Partition[] getPartitions() {
        throw new UnsupportedOperationException("only the driver knows an RDD's partitions");
    }
}
