package obsdk.profile;

import java.io.File;
import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import javax.management.JMException;
import javax.management.ObjectName;
import obsdk.Capture;

/** JFR, through reflection because Java 8's API does not list it. It records no arguments, properties or environment. */
final class FlightRecorder implements Sampler {
    private static final String NOT_FOR_C2 =
            "[{match: [\"jdk/internal/org/objectweb/asm/*.*\", \"jdk/jfr/internal/Metadata*.*\"], c2: {Exclude: true}}]";
    // Recordings that run together share all their events.
    private static final String IN_USE = "the JVM has a recording of its own, whose copy of the environment would enter "
            + "the capture; give obsdk that recording with the capture";

    private final Class<?> type = Class.forName("jdk.jfr.Recording");
    private final Map<String, String> settings = new HashMap<>();
    private Object recording;

    FlightRecorder(String events, long intervalMillis) throws Exception {
        enable("ActiveSetting");
        enable("DataLoss");
        if (events.contains("cpu")) {
            enable("ExecutionSample", "period", intervalMillis + " ms");
            enable("NativeMethodSample", "period", intervalMillis + " ms");
        }
        if (events.contains("alloc")) {
            if (System.getProperty("java.specification.version").matches("1\\.8|9|1[0-5]")) {
                enable("ObjectAllocationInNewTLAB", "stackTrace", "true");
                enable("ObjectAllocationOutsideTLAB", "stackTrace", "true");
            } else {
                enable("ObjectAllocationSample", "stackTrace", "true", "throttle", "150/s");
            }
        }
        if (events.contains("lock")) {
            enable("JavaMonitorEnter", "stackTrace", "true", "threshold", "10 ms");
            enable("ThreadPark", "stackTrace", "true", "threshold", "10 ms");
        }
        // A recording that the JVM starts with may not have begun yet.
        String flags = ManagementFactory.getRuntimeMXBean().getInputArguments().toString();
        if (flags.contains("-XX:StartFlightRecording")) throw new IOException(IN_USE);
        spareTheCompiler();
        Class<?> recorder = Class.forName("jdk.jfr.FlightRecorder");
        // Each thread's buffer is sized for the depth once, so raising it after JFR's start would crash the JVM.
        if (!flags.contains("stackdepth=") && !(Boolean) recorder.getMethod("isInitialized").invoke(null)) deepenStacks();
        Object recordings = recorder.getMethod("getRecordings").invoke(recorder.getMethod("getFlightRecorder").invoke(null));
        if (!((List<?>) recordings).isEmpty()) throw new IOException(IN_USE);
    }

    @Override
    public void begin(File file) throws Exception {
        recording = type.getConstructor().newInstance();
        type.getMethod("setName", String.class).invoke(recording, "obsdk");
        type.getMethod("setSettings", Map.class).invoke(recording, settings);
        type.getMethod("setDestination", Path.class).invoke(recording, file.toPath());
        type.getMethod("start").invoke(recording);
    }

    /**
     * Not stop(), which lets go of JFR's lock before it writes the file. JFR's shutdown hook, which a cluster manager's
     * SIGTERM starts at this very moment, would then delete the samples. If the hook came first, it has written the file.
     */
    @Override
    public void end() throws Exception {
        type.getMethod("close").invoke(recording);
    }

    private void enable(String event, String... namesAndValues) {
        settings.put("jdk." + event + "#enabled", "true");
        for (int i = 0; i < namesAndValues.length; i += 2) {
            settings.put("jdk." + event + "#" + namesAndValues[i], namesAndValues[i + 1]);
        }
    }

    /** The default of 64 frames cuts most dataflow stacks. The flag for it would stop a JVM that has no JFR. */
    private static void deepenStacks() {
        try {
            command("jfrConfigure", "stackdepth=512");
        } catch (JMException | RuntimeException e) {
            // Stacks stay shallow, and the profile says how many were cut.
        }
    }

    /** JFR's start runs the JDK's bytecode library just long enough for C2 to compile it, at a cost never won back. */
    private static void spareTheCompiler() {
        try {
            Path directives = File.createTempFile("directives", ".json", Capture.scratch()).toPath();
            Files.write(directives, NOT_FOR_C2.getBytes(StandardCharsets.US_ASCII));
            command("compilerDirectivesAdd", "\"" + directives + "\"");
        } catch (IOException | JMException | RuntimeException e) {
            // Java 8 has no directives, so there the start costs more.
        }
    }

    private static void command(String name, String argument) throws JMException {
        ManagementFactory.getPlatformMBeanServer().invoke(
                new ObjectName("com.sun.management:type=DiagnosticCommand"),
                name,
                new Object[] {new String[] {argument}},
                new String[] {String[].class.getName()});
    }
}
