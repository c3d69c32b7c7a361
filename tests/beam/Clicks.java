import java.util.concurrent.TimeUnit;
import org.apache.beam.sdk.Pipeline;
import org.apache.beam.sdk.io.GenerateSequence;
import org.apache.beam.sdk.options.PipelineOptionsFactory;
import org.apache.beam.sdk.transforms.Count;
import org.apache.beam.sdk.transforms.DoFn;
import org.apache.beam.sdk.transforms.MapElements;
import org.apache.beam.sdk.transforms.ParDo;
import org.apache.beam.sdk.transforms.Reshuffle;
import org.apache.beam.sdk.transforms.windowing.FixedWindows;
import org.apache.beam.sdk.transforms.windowing.Window;
import org.apache.beam.sdk.values.PCollection;
import org.apache.beam.sdk.values.TypeDescriptors;
import org.joda.time.Duration;

/**
 * Endless pipelines for Flink, in which Slow takes 100 elements a second on each subtask. Each argument starts one, as
 * NAME:fused|spread:ELEMENTS_A_SECOND:OPTION[:OPTION]...
 */
public class Clicks {
    private static final String PADDING = " is padded, so that a few elements fill a network buffer".repeat(4);

    public static void main(String[] args) {
        for (String job : args) {
            String[] parts = job.split(":", 4);
            String options = "--runner=FlinkRunner --attachedMode=false --checkpointingInterval=2000 --jobName=" + parts[0];
            Pipeline pipeline = Pipeline.create(PipelineOptionsFactory.fromArgs((options + ":" + parts[3]).split("[ :]")).create());
            PCollection<String> clicks = pipeline
                    .apply("Clicks", GenerateSequence.from(0).withRate(Long.parseLong(parts[2]), Duration.standardSeconds(1)))
                    .apply("Parse", MapElements.into(TypeDescriptors.strings()).via((Long click) -> click % 10 + PADDING));
            if (parts[1].equals("spread")) {
                clicks = clicks.apply("Spread", Reshuffle.viaRandomKey());
            }
            clicks.apply("Slow", ParDo.of(new LookUp()))
                    .apply("Window", Window.into(FixedWindows.of(Duration.standardSeconds(5))))
                    .apply("Total", Count.perElement());
            pipeline.run();
        }
    }

    /** It takes 10 ms on average, however late a loaded machine wakes it. */
    static class LookUp extends DoFn<String, String> {
        private long overslept;

        @ProcessElement
        public void process(@Element String click, OutputReceiver<String> output) throws InterruptedException {
            long due = System.nanoTime() + 10_000_000 - overslept;
            TimeUnit.NANOSECONDS.sleep(due - System.nanoTime());
            overslept = Math.min(System.nanoTime() - due, 500_000_000);
            output.output(click);
        }
    }
}
