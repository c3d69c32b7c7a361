package obsdk;

import java.io.File;
import java.io.IOException;

/** Where lines go. */
interface Sink {
    void write(byte[] lines) throws Exception;

    /** After the last records but those of other shutdown hooks, which only a local sink is given. */
    default void close() throws Exception {}

    /** How many lines it has taken and not yet passed on. Any thread may ask. */
    default long held() {
        return 0;
    }

    /** Whether the next lines begin a part that may be read without the earlier ones. */
    boolean startsAfresh();

    /** Whether writing needs no other process of the job, and so still works during exit. */
    boolean isLocal();

    /** How long records may gather between two writes. */
    default long pauseMillis() {
        return 200;
    }

    /** About the most that one write should hold. */
    default long batchLimit() {
        return Long.MAX_VALUE;
    }

    /** Stores a file as a file, if this sink can. */
    default boolean keep(File file) throws IOException {
        return false;
    }
}
