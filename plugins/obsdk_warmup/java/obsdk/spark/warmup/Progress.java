package obsdk.spark.warmup;

import java.util.ArrayList;
import java.util.List;

/** One job's rounds so far: how many rows the next takes, and whether it is worth running. */
final class Progress {
    // A few rows load every class, even through a slow function. The JIT needs many, so they double while it is quick.
    private static final int FIRST_ROWS = 500;
    private static final int MOST_ROWS = 4000;
    private static final int QUICK_STAGE_MILLIS = 500;
    /** The JIT's gains come in bursts, so this many rounds are judged together. */
    private static final int JUDGED_ROUNDS = 10;
    /** They paid if this many real runs of the job would win back the time for which they held the executor. */
    private static final int PAYBACK_RUNS = 200;

    int rows = FIRST_ROWS;
    boolean pays = true;
    private final int stages;
    /** After each round of this size: the least CPU time that one has taken, and the length of them all. */
    private final List<Long> cheapest = new ArrayList<>();
    private final List<Long> held = new ArrayList<>();

    Progress(int stages) {
        this.stages = stages;
    }

    /** {@code cpuMillis} is that of one slot. Unlike a round's length, it does not swing with the machine's load. */
    void record(long cpuMillis, long millis) {
        if (rows < MOST_ROWS && millis < (long) stages * QUICK_STAGE_MILLIS) {
            rows *= 2;
            cheapest.clear();
            held.clear();
            return;
        }
        int last = held.size();
        cheapest.add(last == 0 ? cpuMillis : Math.min(cpuMillis, cheapest.get(last - 1)));
        held.add(last == 0 ? millis : millis + held.get(last - 1));
        int first = last - JUDGED_ROUNDS;
        pays = first < 0
                || PAYBACK_RUNS * (cheapest.get(first) - cheapest.get(last)) > held.get(last) - held.get(first);
    }
}
