import java.io.PrintStream;
import java.util.Arrays;
import java.util.List;
import java.util.TreeMap;
import org.apache.storm.LocalCluster;
import org.apache.storm.generated.ExecutorSummary;
import org.apache.storm.generated.KillOptions;

/**
 * Usage: Local SECONDS NAME...
 *
 * Runs these variants of Orders side by side in Storm's local mode, until each has had that many seconds of input.
 * What their own code counted, and what Nimbus says of their executors, is left in counts.tsv.
 */
public final class Local {
    public static void main(String[] args) throws Exception {
        int seconds = Integer.parseInt(args[0]);
        List<String> names = Arrays.asList(args).subList(1, args.length);
        LocalCluster cluster = new LocalCluster.Builder().withSupervisors(1).withPortsPerSupervisor(names.size())
                .withDaemonConf("supervisor.monitor.frequency.secs", 1).build();
        for (String name : names) {
            cluster.submitTopology(name, Orders.settings(name), Orders.topology(name, (long) seconds * Orders.perSecond(name)));
        }
        for (String name : names) {
            while (!isDone(name, (long) seconds * Orders.perSecond(name))) {
                Thread.sleep(100);
            }
        }
        try (PrintStream out = new PrintStream("counts.tsv")) {
            for (String name : names) {
                for (ExecutorSummary executor : cluster.getTopologyInfoByName(name).get_executors()) {
                    Orders.seen(name, executor.get_component_id(), "executors").incrementAndGet();
                    Orders.seen(name, executor.get_component_id(), "tasks").addAndGet(
                            executor.get_executor_info().get_task_end() - executor.get_executor_info().get_task_start() + 1);
                }
            }
            new TreeMap<>(Orders.SEEN).forEach((key, count) -> out.println(key.replace(' ', '\t') + "\t" + count));
        }
        KillOptions now = new KillOptions();
        now.set_wait_secs(0);
        for (String name : names) {
            cluster.killTopologyWithOpts(name, now);
        }
        cluster.close();
        System.exit(0);
    }

    /** Those that can keep up are run until every tuple is settled. The others do about two fifths. */
    private static boolean isDone(String name, long tuples) {
        long settled = Orders.seen(name, "Source", "acked").get() + Orders.seen(name, "Source", "failed").get();
        return settled >= (List.of("slow", "throttled", "skewed", "swamped").contains(name) ? tuples * 0.4 : tuples);
    }
}
