package obsdk.spark.warmup;

/** One job's rounds so far: how many rows the next takes, and whether it is worth running. */
final class Progress {
    // A few rows load every class, even through a slow function. The JIT needs many, so they double if there is time.
    private static final int FIRST_ROWS = 500;
    private static final int MOST_ROWS = 32_000;
    /** A job is warm once this many rounds in a row have not been a tenth faster than its best. */
    private static final int PATIENCE = 4;

    int rounds;
    int rows = FIRST_ROWS;
    private long best = Long.MAX_VALUE;
    private int stalled;

    boolean isDone() {
        return stalled >= PATIENCE;
    }

    void record(boolean succeeded, long millis, long timeoutMillis) {
        rounds++;
        if (!succeeded) {
            stalled = PATIENCE;
        } else if (rows < MOST_ROWS && millis < timeoutMillis / 10) {
            rows *= 2;
            best = Long.MAX_VALUE;
            stalled = 0;
        } else if (millis < 0.9 * best) {
            best = millis;
            stalled = 0;
        } else {
            stalled++;
        }
    }
}
