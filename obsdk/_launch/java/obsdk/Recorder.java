package obsdk;

import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;
import java.util.concurrent.locks.ReentrantLock;

/** The bounded queue between the job's threads and the one that writes. It starts with the first record. */
final class Recorder {
    private static final long CLOSE_SECONDS = 5;
    private static final long STORE_CLOSE_SECONDS = 10;
    static volatile boolean closesAtExit = true;
    static volatile long exitMillis = Long.MAX_VALUE;
    private static volatile Recorder instance;

    private final Queue<Entry> queue = new ConcurrentLinkedQueue<>();
    private final long capacity = Capture.number("queue_bytes", 32 << 20);
    private final AtomicLong queuedBytes = new AtomicLong();
    private final AtomicLong dropped = new AtomicLong();
    private final AtomicBoolean closeCalled = new AtomicBoolean();
    private final CountDownLatch finished = new CountDownLatch(1);
    private final ReentrantLock writing = new ReentrantLock();
    private final Thread thread = Host.daemon("obsdk-writer", this::run);
    private volatile boolean closing;
    private volatile Writer writer;

    private Recorder() {}

    static Recorder get() {
        Recorder recorder = instance;
        return recorder != null ? recorder : start();
    }

    private static synchronized Recorder start() {
        if (instance == null) {
            instance = new Recorder();
            instance.thread.start();
            try {
                Runtime.getRuntime().addShutdownHook(Host.daemon("obsdk-exit", instance::exit));
            } catch (IllegalStateException exiting) {
                instance.closing = true;
            }
            Extensions.start();
        }
        return instance;
    }

    static boolean started() {
        return instance != null;
    }

    /** Whether there was room. An empty queue takes an entry of any size. */
    boolean offer(Entry entry) {
        long bytes = entry.bytes();
        long before = queuedBytes.getAndAdd(bytes);
        if (before > 0 && before + bytes > capacity) {
            queuedBytes.addAndGet(-bytes);
            dropped.addAndGet(entry.payload instanceof byte[] ? 0 : 1);
            return false;
        }
        queue.add(entry);
        if (finished.getCount() == 0) {
            writeLate();
        } else if (before < capacity / 16 && before + bytes >= capacity / 16) {
            LockSupport.unpark(thread);
        }
        return true;
    }

    private void run() {
        Sink sink = Relay.sink();
        writer = new Writer(sink);
        while (!closing) {
            write(false);
            if (queuedBytes.get() < capacity / 16) {
                LockSupport.parkNanos(TimeUnit.MILLISECONDS.toNanos(sink.pauseMillis()));
                Thread.interrupted();
            }
        }
        write(true);
        finished.countDown();
        writeLate();
    }

    /** Other shutdown hooks go on logging after ours, and the JVM halts as soon as they end. */
    private void writeLate() {
        while (!queue.isEmpty() && writer.isLocal() && !writing.isHeldByCurrentThread() && writing.tryLock()) {
            try {
                write(false);
            } finally {
                writing.unlock();
            }
        }
    }

    private void write(boolean last) {
        writing.lock();
        try {
            // At most one queueful, so that a flood cannot put off the clock and the count of drops.
            Entry entry;
            for (long room = capacity; room > 0 && (entry = queue.poll()) != null; room -= entry.bytes()) {
                queuedBytes.addAndGet(-entry.bytes());
                writer.write(entry);
            }
            writer.lost(dropped.getAndSet(0), "queue_full");
            writer.lost(Capture.FAILURES.getAndSet(0), "capture_fault");
            writer.tick(last);
        } catch (Throwable failure) {
            Capture.failed();
        } finally {
            writing.unlock();
        }
    }

    private void exit() {
        if (closesAtExit) {
            close();
        }
    }

    void close() {
        boolean isFirst = closeCalled.compareAndSet(false, true);
        long began = System.nanoTime();
        if (isFirst) {
            Extensions.stop(exitMillis / 2);
            closing = true;
            LockSupport.unpark(thread);
        }
        long seconds = Relay.sink() instanceof StoreSink ? STORE_CLOSE_SECONDS : CLOSE_SECONDS;
        seconds += isFirst ? 0 : Extensions.STOP_SECONDS;
        long millisLeft = exitMillis - TimeUnit.NANOSECONDS.toMillis(System.nanoTime() - began);
        try {
            boolean inTime = finished.await(Math.min(seconds * 1000, millisLeft), TimeUnit.MILLISECONDS);
            if (isFirst && writer != null) {
                writer.reportLoss(inTime ? 0 : queued());
            }
        } catch (InterruptedException interrupted) {
            Thread.currentThread().interrupt();
        }
        Scratch.remove();
    }

    private long queued() {
        long count = dropped.get();
        for (Entry entry : queue) {
            count += entry.payload instanceof byte[] ? Writer.count((byte[]) entry.payload) : 1;
        }
        return count;
    }
}
