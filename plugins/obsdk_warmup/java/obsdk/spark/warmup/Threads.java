package obsdk.spark.warmup;

import java.util.concurrent.Callable;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;

/** Threads whose failures stay in their futures: an uncaught one would end the executor. */
final class Threads {
    private Threads() {}

    static <T> Future<T> start(String name, Callable<T> work) {
        FutureTask<T> future = new FutureTask<>(work);
        Thread thread = new Thread(future, name);
        thread.setDaemon(true);
        thread.start();
        return future;
    }
}
