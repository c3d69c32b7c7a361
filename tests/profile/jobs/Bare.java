import java.lang.management.ManagementFactory;
import java.nio.file.Files;
import java.nio.file.Paths;
import javax.management.ObjectName;

/** A JVM with no framework. It works until JFR has run for a while, and leaves its compiler directives in a file. */
public class Bare {
    public static void main(String[] arguments) throws Exception {
        Class.forName("obsdk.Capture").getMethod("eventJson", String.class, String.class).invoke(null, "start", "{}");
        for (int tries = 0; tries < 600 && !ask("jfrCheck").contains("(running)"); tries++) Thread.sleep(100);
        Hot.red(1000);
        Files.write(Paths.get(arguments[0]), ask("compilerDirectivesPrint").getBytes());
        System.out.println("done");
    }

    static String ask(String command) throws Exception {
        ObjectName name = new ObjectName("com.sun.management:type=DiagnosticCommand");
        Object[] none = {null};
        return (String) ManagementFactory.getPlatformMBeanServer().invoke(name, command, none, new String[] {"[Ljava.lang.String;"});
    }
}
