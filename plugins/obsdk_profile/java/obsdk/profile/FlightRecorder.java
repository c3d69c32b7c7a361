package obsdk.profile;

import java.io.File;
import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import javax.management.JMException;
import javax.management.ObjectName;
import obsdk.Capture;

/**
 * JFR, through reflection because Java 8's API does not list it. It records no arguments, properties or environment.
 * Recordings that run together share all their events, so it gives way to any other, and disowns a file that met one.
 */
final class FlightRecorder implements Sampler {
    private static final String NOT_FOR_C2 =
            "[{match: [\"jdk/internal/org/objectweb/asm/*.*\", \"jdk/jfr/internal/Metadata*.*\"], c2: {Exclude: true}}]";
    private static final String IN_USE = "the JVM has a recording of its own, whose copy of the environment would enter "
            + "the capture; give obsdk that recording with the capture";
    private static final String PAUSED = "the profile leaves out the time of each other JFR recording and up to a minute "
            + "around it, since its copy of the environment would enter the capture";

    private final Class<?> type = Class.forName("jdk.jfr.Recording");
    private final Map<String, String> settings = new HashMap<>();
    private final Object recorder;
    private Object recording;
    private List<Object> earlier; // the recordings that were made before this one, and had not ended
    private boolean gaveWay;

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
        Class<?> recorders = Class.forName("jdk.jfr.FlightRecorder");
        // Each thread's buffer is sized for the depth once, so raising it after JFR's start would crash the JVM.
        if (!flags.contains("stackdepth=") && !(Boolean) recorders.getMethod("isInitialized").invoke(null)) deepenStacks();
        recorder = recorders.getMethod("getFlightRecorder").invoke(null);
    }

    @Override
    public boolean mayRecord() throws Exception {
        if (others("RUNNING").isEmpty()) return !isExiting();
        giveWay();
        return false;
    }

    @Override
    public void begin(File file) throws Exception {
        recording = type.getConstructor().newInstance();
        type.getMethod("setName", String.class).invoke(recording, "obsdk");
        type.getMethod("setSettings", Map.class).invoke(recording, settings);
        type.getMethod("setDestination", Path.class).invoke(recording, file.toPath());
        earlier = others("NEW|DELAYED|RUNNING");
        call(recording, "start");
    }

    /**
     * Not stop(), which lets go of JFR's lock before it writes the file. JFR's shutdown hook, which a cluster manager's
     * SIGTERM starts at this very moment, would then delete the samples. If the hook came first, it has written the file.
     */
    @Override
    public boolean end() throws Exception {
        call(recording, "close");
        // JFR numbers its recordings, so the next number tells of one that has come and gone, however briefly.
        Object next = type.getConstructor().newInstance();
        call(next, "close");
        boolean noneMade = (Long) call(next, "getId") == (Long) call(recording, "getId") + 1;
        if (noneMade && others("NEW|DELAYED").containsAll(earlier)) return true;
        giveWay();
        return false;
    }

    private List<Object> others(String states) throws Exception {
        List<Object> found = new ArrayList<>();
        for (Object other : (List<?>) call(recorder, "getRecordings")) {
            if (other != recording && call(other, "getState").toString().matches(states)) found.add(other);
        }
        return found;
    }

    private void giveWay() {
        if (!gaveWay) Profiler.problem("profile_paused", PAUSED);
        gaveWay = true;
    }

    /** JFR's shutdown hook ends the other recordings too, and none may start after it. */
    private static boolean isExiting() {
        try {
            Runtime.getRuntime().removeShutdownHook(Thread.currentThread());
            return false;
        } catch (IllegalStateException exiting) {
            return true;
        }
    }

    private static Object call(Object target, String method) throws Exception {
        return target.getClass().getMethod(method).invoke(target);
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
