package obsdk.spark.warmup;

import java.util.Locale;
import java.util.function.Function;
import obsdk.Capture;
import org.apache.spark.SparkConf;
import org.apache.spark.network.util.JavaUtils;

/** The manager's settings: Spark's, over those written into the jar. */
final class Options {
    /** How much of the job's own code may run, from least to most. */
    enum Code { NONE, UDFS, ALL }

    static final String PREFIX = "spark.obsdk.";

    private Options() {}

    /** Scaling loads the manager too, and warms the executors that it adds unless it is told not to. */
    static boolean warms(SparkConf conf) {
        return read(conf, "warm_up.enabled", "true", "true or false", Boolean::parseBoolean);
    }

    static boolean scales(SparkConf conf) {
        return read(conf, "scale.enabled", "false", "true or false", Boolean::parseBoolean);
    }

    static long scaleTimeoutMillis(SparkConf conf) {
        return millis(conf, "scale.timeout", "3m");
    }

    static Code code(SparkConf conf) {
        return read(conf, "warm_up.code", "none", "none, udfs or all",
                text -> Code.valueOf(text.toUpperCase(Locale.ROOT)));
    }

    /** Dynamic allocation would release an executor that stayed idle for its whole timeout. */
    static long timeoutMillis(SparkConf conf) {
        long given = millis(conf, "warm_up.timeout", "45s");
        if (conf.getBoolean("spark.dynamicAllocation.enabled", false)) {
            return Math.min(given, conf.getTimeAsSeconds("spark.dynamicAllocation.executorIdleTimeout", "60s") * 750);
        }
        return given;
    }

    /** How long rounds after a job's first may take together. */
    static long repeatMillis(SparkConf conf) {
        return millis(conf, "warm_up.repeat", "6s");
    }

    /** Any other shuffle would write to a service outside the executor. */
    static boolean shuffleIsLocal(SparkConf conf) {
        return conf.get("spark.shuffle.manager", "sort").matches("(?i)(tungsten-)?sort|.*\\.sort\\.SortShuffleManager")
                && conf.get("spark.shuffle.sort.io.plugin.class", ".LocalDiskShuffleDataIO")
                        .endsWith(".LocalDiskShuffleDataIO");
    }

    private static long millis(SparkConf conf, String name, String usual) {
        return read(conf, name, usual, "a time such as 30s",
                text -> JavaUtils.timeStringAsMs(text.matches("\\d+") ? text + "s" : text));
    }

    private static <T> T read(SparkConf conf, String name, String usual, String wanted, Function<String, T> parse) {
        String text = conf.get(PREFIX + name, Capture.setting(name, usual)).trim();
        try {
            return parse.apply(text);
        } catch (IllegalArgumentException wrong) {
            throw new IllegalArgumentException(PREFIX + name + " is \"" + text + "\"; set it to " + wanted);
        }
    }
}
