package obsdk.spark;

import com.sun.management.OperatingSystemMXBean;
import java.lang.management.ManagementFactory;
import java.util.Map;
import java.util.Properties;
import java.util.Set;
import java.util.regex.Pattern;
import obsdk.Capture;
import obsdk.Json;
import org.apache.spark.SparkContext;
import org.apache.spark.SparkFirehoseListener;
import org.apache.spark.scheduler.*;
import org.apache.spark.util.JsonProtocol;
import scala.Tuple2;
import scala.collection.Iterator;

/** Records the events of an event log, in its own JSON and with its own redaction, so that one reader serves both. */
final class EventListener extends SparkFirehoseListener {
    /** A description such as "count tokens" is no secret. */
    private static final Pattern DESCRIPTION = Pattern.compile("callSite\\..*|spark\\.job\\.description|obsdk\\.line");

    private final Pattern secret;
    private final Set<String> sending;
    private final boolean isOnOneHost;

    EventListener(SparkContext spark, Set<String> sending) {
        this.sending = sending;
        isOnOneHost = spark.master().startsWith("local");
        secret = Pattern.compile(spark.conf().get("spark.redaction.regex", "(?i)secret|password|token|access[.]?key"));
        onEvent(new SparkListenerLogStart(spark.version()));
    }

    @Override
    public void onEvent(SparkListenerEvent event) {
        Capture.safely(() -> {
            if (event instanceof SparkListenerExecutorRemoved) {
                sending.remove(((SparkListenerExecutorRemoved) event).executorId());
            }
            if (isOnOneHost && event.getClass().getName().endsWith("QueryProgressEvent")) {
                Capture.safely(EventListener::recordHostLoad);
            }
            if (isKept(event)) {
                Capture.eventJson("spark", json(event));
            }
        });
    }

    /** More task slots would share these cores. The load is the mean since the last call, or negative if unknown. */
    private static void recordHostLoad() {
        OperatingSystemMXBean host = (OperatingSystemMXBean) ManagementFactory.getOperatingSystemMXBean();
        double load = host.getSystemCpuLoad();
        if (load >= 0) {
            Capture.event("spark", "Event", "obsdk.spark.HostLoad", "load", load,
                    "cores", host.getAvailableProcessors());
        }
    }

    private static boolean isKept(SparkListenerEvent event) {
        return event.logEvent() && !(event instanceof SparkListenerBlockUpdated
                || event instanceof SparkListenerExecutorMetricsUpdate
                || event instanceof SparkListenerTaskGettingResult
                || event instanceof SparkListenerSpeculativeTaskSubmitted
                || event instanceof SparkListenerUnschedulableTaskSetAdded
                || event instanceof SparkListenerUnschedulableTaskSetRemoved);
    }

    private String json(SparkListenerEvent event) {
        if (event instanceof SparkListenerTaskStart) {
            return TaskEvents.start((SparkListenerTaskStart) event);
        }
        if (event instanceof SparkListenerTaskEnd) {
            SparkListenerTaskEnd end = (SparkListenerTaskEnd) event;
            if (end.reason() == org.apache.spark.Success$.MODULE$ && end.taskMetrics() != null) {
                return TaskEvents.success(end);
            }
        }
        if (event instanceof SparkListenerEnvironmentUpdate) {
            return environment((SparkListenerEnvironmentUpdate) event);
        }
        return JsonProtocol.sparkEventToJsonString(trimmed(event));
    }

    /** Without Hadoop's settings and the class path, which are most of it and which nothing reads. */
    private String environment(SparkListenerEnvironmentUpdate event) {
        Map<String, Object> sections = Json.map("Event", "SparkListenerEnvironmentUpdate");
        for (String name : new String[] {"JVM Information", "Spark Properties", "System Properties"}) {
            Properties section = new Properties();
            for (Iterator<Tuple2<String, String>> all = event.environmentDetails().apply(name).iterator(); all.hasNext();) {
                Tuple2<String, String> entry = all.next();
                section.setProperty(entry._1(), entry._2());
            }
            sections.put(name, redacted(section));
        }
        return Json.text(sections);
    }

    private SparkListenerEvent trimmed(SparkListenerEvent event) {
        if (event instanceof SparkListenerJobStart) {
            SparkListenerJobStart job = (SparkListenerJobStart) event;
            return new SparkListenerJobStart(job.jobId(), job.time(), job.stageInfos(), redacted(job.properties()));
        }
        if (event instanceof SparkListenerStageSubmitted) {
            // Its properties repeat its job's.
            return new SparkListenerStageSubmitted(((SparkListenerStageSubmitted) event).stageInfo(), new Properties());
        }
        return event;
    }

    private Properties redacted(Properties properties) {
        Properties copy = new Properties();
        if (properties != null) {
            for (String name : properties.stringPropertyNames()) {
                String value = properties.getProperty(name);
                boolean describes = DESCRIPTION.matcher(name).matches();
                boolean hide = !describes && (secret.matcher(name).find() || secret.matcher(value).find());
                copy.setProperty(name, hide ? "*********(redacted)" : value);
            }
        }
        return copy;
    }
}
