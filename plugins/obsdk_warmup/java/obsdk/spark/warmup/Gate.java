package obsdk.spark.warmup;

import org.apache.spark.SparkEnv;
import org.apache.spark.executor.CoarseGrainedExecutorBackend;
import org.apache.spark.rpc.RpcAddress;
import org.apache.spark.rpc.RpcEndpointRef;
import org.apache.spark.rpc.RpcTimeout;
import org.apache.spark.scheduler.cluster.CoarseGrainedClusterMessages.LaunchedExecutor;
import scala.Option;
import scala.concurrent.Future;
import scala.reflect.ClassTag;

/**
 * The driver gives an executor no task until it says that it has launched. This stands in for the driver until that
 * message comes, and holds it. Meanwhile the executor heartbeats, and can be stopped as usual.
 */
final class Gate extends RpcEndpointRef {
    private static final long serialVersionUID = 1;

    final transient CoarseGrainedExecutorBackend backend;
    private final transient RpcEndpointRef driver;
    private final transient Runnable whenHeld;

    /** {@code whenHeld} runs on a thread of its own, and the gate opens when it ends. */
    Gate(SparkEnv env, Runnable whenHeld) {
        super(env.conf());
        this.whenHeld = whenHeld;
        backend = (CoarseGrainedExecutorBackend) env.executorBackend().get();
        driver = backend.driver().get();
    }

    void close() {
        backend.driver_$eq(Option.apply(this));
    }

    @Override
    public void send(Object message) {
        if (!(message instanceof LaunchedExecutor)) {
            driver.send(message);
            return;
        }
        backend.driver_$eq(Option.apply(driver));
        try {
            Threads.start("obsdk-warm-up-gate", () -> hold(message));
        } catch (Throwable noThread) {
            driver.send(message);
        }
    }

    private Void hold(Object launched) {
        try {
            whenHeld.run();
        } finally {
            driver.send(launched);
        }
        return null;
    }

    @Override
    public <T> Future<T> ask(Object message, RpcTimeout timeout, ClassTag<T> type) {
        return driver.ask(message, timeout, type);
    }

    @Override
    public RpcAddress address() {
        return driver.address();
    }

    @Override
    public String name() {
        return driver.name();
    }
}
