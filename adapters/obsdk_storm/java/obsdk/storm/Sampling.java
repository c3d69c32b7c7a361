package obsdk.storm;

import obsdk.Capture;

/**
 * Keeps the hook cheap on a task of very many tuples. While Storm would call it more often than the budget, the hook
 * rests for most turns of a timer, and Storm's own counters stand in for its counts. Turns go by the clock and not by
 * tuples, so that every tuple is as likely to be timed as any other.
 */
final class Sampling {
    static final long TURN_MILLIS = 47; // It divides no usual period of ticks or batches.
    static final int EMITTED = 0, EXECUTED = 1, TICKS = 2, ACKED = 3, SYSTEM_EMITTED = 4, KINDS = 5;

    private static final long CALLS_A_SECOND = 20_000;
    private static final int LONGEST_ROUND = 12;
    /** Storm adds to its counters in steps, which must be small beside what one reading counts. */
    private static final int FEWEST_STEPS = 100;
    private static final boolean EXACT = Boolean.parseBoolean(Capture.setting("storm.exact", "false"));

    private final Hooks hooks;
    private final double sampleRate;
    private final long[] totals = new long[KINDS];
    private long[] lastSeen = new long[KINDS];
    private long[] lastOwn = new long[KINDS];
    private long readAt = System.nanoTime();
    private long readings;
    /** The hook is awake for one turn of this many. */
    private int round = 1;
    private int turn;

    Sampling(Hooks hooks, double sampleRate) {
        this.hooks = hooks;
        this.sampleRate = sampleRate;
    }

    synchronized void turn() {
        if (round > 1) {
            hooks.resting = ++turn % round != 0;
        }
    }

    /** The running totals, from what the hook has seen and what Storm has counted. It also plans the next interval. */
    synchronized long[] read(long[] seen, long[] own) {
        long calls = 0;
        for (int kind = 0; kind < KINDS; kind++) {
            long counted = Math.max(0, own[kind] - lastOwn[kind]);
            totals[kind] += round > 1 ? counted : seen[kind] - lastSeen[kind];
            calls += counted;
        }
        readings += round > 1 ? 1 : 0;
        long now = System.nanoTime();
        int inputs = seen[EXECUTED] > 0 ? EXECUTED : EMITTED;
        plan(calls / ((now - readAt) / 1e9), own[inputs] - lastOwn[inputs]);
        lastSeen = seen;
        lastOwn = own;
        readAt = now;
        return totals.clone();
    }

    /** How many readings have had Storm's counts. */
    synchronized long readings() {
        return readings;
    }

    private void plan(double callsASecond, long tuples) {
        if (hooks == null) {
            return;
        }
        // Beside another hook, Storm builds its objects anyway.
        boolean mayRest = !EXACT && hooks.size() == 1 && tuples * sampleRate >= FEWEST_STEPS;
        round = mayRest ? (int) Math.min(Math.ceil(callsASecond / CALLS_A_SECOND), LONGEST_ROUND) : 1;
        hooks.resting = turn % round != 0;
    }
}
