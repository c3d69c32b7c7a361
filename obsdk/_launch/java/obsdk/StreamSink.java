package obsdk;

import java.io.FileDescriptor;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.OutputStream;

/** Standard output, or another process. Either may be rotated by someone else, so the header is repeated. */
final class StreamSink implements Sink {
    private static final long HEADER_NANOS = 60_000_000_000L;
    // The most that a pipe takes in one piece, with no other writer's text in between.
    private static final int PIPE_BYTES = 4096;

    private final Relay.Destination destination;
    private final boolean local;
    private long lastHeader = System.nanoTime();

    StreamSink(Relay.Destination destination, boolean local) {
        this.destination = destination;
        this.local = local;
    }

    /** Not System.out: the job may have pointed that at its log, and its lock is the job's. */
    static StreamSink standardOutput() {
        OutputStream out = new FileOutputStream(FileDescriptor.out);
        return new StreamSink(lines -> writeWholeLines(out, lines), true);
    }

    private static void writeWholeLines(OutputStream out, byte[] lines) throws IOException {
        int start = 0;
        int lastEnd = 0;
        for (int at = 0; at < lines.length; at++) {
            if (lines[at] == '\n') {
                if (at + 1 - start > PIPE_BYTES && lastEnd > start) {
                    out.write(lines, start, lastEnd - start);
                    start = lastEnd;
                }
                lastEnd = at + 1;
            }
        }
        out.write(lines, start, lines.length - start);
    }

    @Override
    public void write(byte[] lines) throws Exception {
        destination.send(lines);
    }

    @Override
    public void close() throws Exception {
        destination.close();
    }

    @Override
    public boolean startsAfresh() {
        boolean due = System.nanoTime() - lastHeader >= HEADER_NANOS;
        lastHeader = due ? System.nanoTime() : lastHeader;
        return due;
    }

    @Override
    public boolean isLocal() {
        return local;
    }

    /** A message to another process costs both of them milliseconds. */
    @Override
    public long pauseMillis() {
        return local ? Sink.super.pauseMillis() : 1000;
    }
}
