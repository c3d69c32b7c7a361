import java.nio.file.Files;
import java.nio.file.Paths;
import org.apache.spark.TaskContext;
import org.apache.spark.sql.api.java.UDF2;

/** A UDF with a side effect: it leaves a file named after its task. */
public class Touch implements UDF2<String, Long, Long> {
    @Override
    public Long call(String directory, Long value) throws Exception {
        if (value % 500 == 0) {
            Files.write(Paths.get(directory, "java-udf-" + TaskContext.get().taskAttemptId()), new byte[0]);
        }
        return value;
    }
}
