package obsdk.storm;

import java.lang.reflect.Field;
import java.util.ArrayList;
import org.apache.storm.hooks.ITaskHook;
import org.apache.storm.task.TopologyContext;

/**
 * A task's list of hooks, in which a lone hook can rest. Storm builds an object for each emit, execute and ack unless
 * the list says that it is empty. It does not ask for a failure or at shutdown, so a resting hook still gets those.
 * Removing the hook instead would race with the executor, which reads the list without a lock.
 */
@SuppressWarnings("serial")
final class Hooks extends ArrayList<ITaskHook> {
    volatile boolean resting;

    /** Puts one in place of the task's own list. Null where that cannot be done: the hook then never rests. */
    static Hooks install(TopologyContext context) {
        try {
            Hooks hooks = new Hooks();
            hooks.addAll(context.getHooks());
            Field field = TopologyContext.class.getDeclaredField("hooks");
            field.setAccessible(true);
            field.set(context, hooks);
            return hooks;
        } catch (ReflectiveOperationException | RuntimeException otherVersion) {
            return null;
        }
    }

    @Override
    public boolean isEmpty() {
        return size() <= (resting ? 1 : 0);
    }
}
