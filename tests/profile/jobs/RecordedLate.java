import java.nio.file.Paths;
import jdk.jfr.Recording;

/** Allocates 2 GB, and then 100 MB while it is recorded. */
public class RecordedLate {
    static Object kept;

    static void allocate(int megabytes) {
        for (int i = 0; i < 100 * megabytes; i++) kept = new byte[10_000];
    }

    public static void main(String[] arguments) throws Exception {
        allocate(2000);
        Recording recording = new Recording();
        recording.enable("jdk.ObjectAllocationSample").with("throttle", "1000/s");
        recording.setDestination(Paths.get(arguments[0]));
        recording.start();
        for (int i = 0; i < 20; i++) {
            allocate(5);
            Thread.sleep(20);
        }
        recording.stop();
    }
}
