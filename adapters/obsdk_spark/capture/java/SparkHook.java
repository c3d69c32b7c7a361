package obsdk.spark;

import obsdk.Capture;
import obsdk.Extension;

/** Names the plugin in a system property, from which any SparkConf takes it, and which leaves spark.plugins alone. */
public final class SparkHook implements Extension {
    static final String PLUGINS = "spark.plugins.defaultList";
    static final String PLUGIN = "obsdk.spark.CapturePlugin";

    @Override
    public void premain() {
        // This JVM would pass the setting to a driver elsewhere, which has no such class and would fail.
        String command = System.getProperty("sun.java.command", "");
        if (command.contains("deploy-mode cluster") || command.contains("deployMode=cluster")) {
            return;
        }
        String known = System.getProperty(PLUGINS, "");
        if (!known.contains(PLUGIN)) {
            String ours = Capture.setting("spark_plugins", PLUGIN);
            System.setProperty(PLUGINS, known.isEmpty() ? ours : known + "," + ours);
        }
    }
}
