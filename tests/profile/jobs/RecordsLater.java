import java.nio.file.Paths;
import java.util.stream.Stream;
import jdk.jfr.Configuration;
import jdk.jfr.FlightRecorder;
import jdk.jfr.Recording;
import jdk.jfr.RecordingState;

/** Records beside obsdk's profiler: for a moment, then with a recording that it made long before, and last until it exits. */
public class RecordsLater {
    public static void main(String[] arguments) throws Exception {
        Class.forName("obsdk.Capture").getMethod("eventJson", String.class, String.class).invoke(null, "start", "{}");
        while (!Bare.ask("jfrCheck").contains("(running)")) Thread.sleep(100);
        Configuration stock = Configuration.getConfiguration("default");
        try (Recording brief = new Recording(stock)) {
            brief.start();
        }
        Recording prepared = new Recording(stock), last = new Recording(stock);
        awaitNextFile();
        prepared.start();
        prepared.stop();
        awaitNextFile();
        Hot.red(300);
        awaitNextFile();
        last.setDestination(Paths.get("own.jfr"));
        last.start();
    }

    static void awaitNextFile() throws Exception {
        long newest = recordings().mapToLong(Recording::getId).max().getAsLong();
        while (recordings().noneMatch(r -> r.getId() > newest && r.getState() == RecordingState.RUNNING)) Thread.sleep(20);
    }

    static Stream<Recording> recordings() {
        return FlightRecorder.getFlightRecorder().getRecordings().stream();
    }
}
