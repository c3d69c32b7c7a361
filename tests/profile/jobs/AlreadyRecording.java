import jdk.jfr.Configuration;
import jdk.jfr.Event;
import jdk.jfr.Recording;

/** Uses JFR before obsdk's profiler starts, and with `close` is done by then. It records a deep stack when told to. */
public class AlreadyRecording {
    static class Step extends Event {}

    public static void main(String[] arguments) throws Exception {
        Recording own = new Recording(Configuration.getConfiguration("default"));
        own.start();
        descend(0);
        if (arguments[0].equals("close")) own.close();
        Class.forName("obsdk.Capture").getMethod("eventJson", String.class, String.class).invoke(null, "start", "{}");
        System.in.read();
        descend(500);
        System.out.print(Bare.ask("jfrConfigure"));
    }

    static void descend(int depth) {
        if (depth == 0) new Step().commit();
        else descend(depth - 1);
    }
}
