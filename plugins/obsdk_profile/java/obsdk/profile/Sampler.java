package obsdk.profile;

import java.io.File;

/** A profiler that writes JFR files, one at a time. */
interface Sampler {
    /** Whether a file may begin, or go on. */
    default boolean mayRecord() throws Exception {
        return true;
    }

    void begin(File file) throws Exception;

    /** Returns once the file is complete, and says whether it may be kept. */
    boolean end() throws Exception;
}
