import java.util.Random;
import java.util.zip.Deflater;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.sink.v2.DiscardingSink;

/** A Flink job that keeps its cores busy: it compresses this many documents, and adds up their sizes. */
public class Compress {
    // A new one for each document would leave the job's cost to malloc, which varies by a tenth between runs.
    private static final ThreadLocal<Deflater> DEFLATER = ThreadLocal.withInitial(Deflater::new);

    public static void main(String[] arguments) throws Exception {
        StreamExecutionEnvironment env = StreamExecutionEnvironment.getExecutionEnvironment();
        env.enableCheckpointing(10_000);
        env.fromSequence(1, Long.parseLong(arguments[0]))
                .map(Compress::document)
                .rebalance()
                .map(Compress::compressedSize)
                .keyBy(size -> size % 10)
                .reduce(Long::sum)
                .sinkTo(new DiscardingSink<>());
        env.execute("compress");
    }

    private static byte[] document(long id) {
        StringBuilder text = new StringBuilder();
        new Random(id).longs(32).forEach(number -> text.append(Long.toBinaryString(number)));
        return text.toString().getBytes();
    }

    private static Long compressedSize(byte[] document) {
        Deflater deflater = DEFLATER.get();
        deflater.setInput(document);
        deflater.finish();
        long size = deflater.deflate(new byte[document.length]);
        deflater.reset();
        return size;
    }
}
