package obsdk.spark.warmup;

import java.io.IOException;
import java.io.ObjectOutputStream;
import java.lang.invoke.SerializedLambda;
import java.security.CodeSource;
import java.util.HashSet;
import java.util.Set;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.apache.commons.io.output.NullOutputStream;
import org.apache.spark.rdd.RDD;
import org.apache.spark.sql.catalyst.expressions.codegen.CodeAndComment;
import org.apache.spark.sql.execution.BaseSubqueryExec;
import org.apache.spark.sql.execution.InputAdapter;
import org.apache.spark.sql.execution.WholeStageCodegenExec;
import org.apache.spark.sql.execution.adaptive.QueryStageExec;
import org.apache.spark.sql.execution.datasources.WriteJobDescription;
import org.apache.spark.sql.execution.exchange.Exchange;

/** What one RDD or function holds, without its parents. Serialising it visits all that a task would be sent. */
final class Inspection extends ObjectOutputStream {
    private static final Pattern LIBRARY = Pattern.compile("(javax?|jdk|sun|scala|org\\.sparkproject|org\\.json4s"
            + "|org\\.roaringbitmap|com\\.(univocity|fasterxml|google\\.common)"
            + "|org\\.apache\\.(spark|hadoop|parquet|orc|avro|arrow|commons|kafka\\.common))\\..*");
    // Other projects put classes in Spark's packages too.
    private static final Pattern SPARK_JAR = Pattern.compile(".*[/_]spark-[a-z0-9-]+_2\\.\\d+-[^/]*\\.jar");
    private static final Pattern CALLS_USER_CODE = Pattern.compile(
            "UD[AT]?F|PythonFunction|ScalaAggregator|CallMethodViaReflection|ApplyFunctionExpression|V2Aggregator");
    private static final Pattern QUALIFIED_NAME = Pattern.compile("(?<![\\w.])(?:[a-z][a-z0-9]*\\.)+[A-Z]\\w*");

    /** A class that is the job's own or calls one that is; null if there is none. */
    String userCode;
    /** The class that wrote the RDD's function. */
    String author = "";
    WriteJobDescription fileSink;
    final Set<String> classes = new HashSet<>();
    final Set<String> statePaths = new HashSet<>();
    final Set<String> runIds = new HashSet<>();

    private final Object subject;

    Inspection(Object subject) throws IOException {
        super(new NullOutputStream());
        this.subject = subject;
        enableReplaceObject(true);
        writeObject(subject);
    }

    @Override
    protected Object replaceObject(Object each) {
        // These belong to other RDDs, which run them.
        if (each != subject && each instanceof RDD || each instanceof InputAdapter || each instanceof Exchange
                || each instanceof WholeStageCodegenExec || each instanceof QueryStageExec
                || each instanceof BaseSubqueryExec) {
            return null;
        }
        if (each instanceof SerializedLambda) {
            String name = ((SerializedLambda) each).getCapturingClass().replace('/', '.');
            author = author.isEmpty() && !name.equals(RDD.class.getName()) ? name : author;
        } else if (each instanceof CodeAndComment) {
            for (Matcher name = QUALIFIED_NAME.matcher(((CodeAndComment) each).body()); name.find();) {
                userCode = userCode == null && !LIBRARY.matcher(name.group()).matches() ? name.group() : userCode;
            }
        } else if (each instanceof WriteJobDescription) {
            fileSink = (WriteJobDescription) each;
        } else if (each != null && Internals.get(each, "queryRunId") != null) {
            runIds.add(Internals.get(each, "queryRunId").toString());
            Object path = Internals.get(each, "checkpointLocation");
            if (path instanceof String && !path.equals("")) {
                statePaths.add((String) path);
            }
        }
        return each;
    }

    @Override
    protected void annotateClass(Class<?> type) {
        if (!type.isArray() && !type.isPrimitive()) {
            classes.add(type.getName());
            if (userCode == null && (!isStock(type) || CALLS_USER_CODE.matcher(type.getName()).find())) {
                userCode = type.getName();
            }
        }
    }

    @Override
    protected void annotateProxyClass(Class<?> type) {
        userCode = type.getName();
    }

    /** Whether a class comes with Spark. */
    static boolean isStock(Class<?> type) {
        if (!type.getName().startsWith("org.apache.spark.")) {
            return LIBRARY.matcher(type.getName()).matches();
        }
        CodeSource source = type.getProtectionDomain().getCodeSource();
        return source != null && SPARK_JAR.matcher(String.valueOf(source.getLocation())).matches();
    }
}
