package obsdk;

import java.lang.reflect.Array;
import java.util.LinkedHashMap;
import java.util.Map;

/** Writes JSON. The jar can depend on no library, since the job's own version of it might differ. */
public final class Json {
    private static final int MAX_DEPTH = 32;
    private static final char[] HEX = "0123456789abcdef".toCharArray();

    private Json() {}

    /** An object, from alternating keys and values. */
    public static Map<String, Object> map(Object... pairs) {
        Map<String, Object> map = new LinkedHashMap<>();
        for (int i = 0; i + 1 < pairs.length; i += 2) {
            map.put(String.valueOf(pairs[i]), pairs[i + 1]);
        }
        return map;
    }

    public static String text(Object value) {
        return value(new StringBuilder(), value, 0).toString();
    }

    /** Adds members to an object that already has one. Null and a negative long mean unknown, and are left out. */
    static StringBuilder members(StringBuilder out, Object... pairs) {
        for (int i = 0; i < pairs.length; i += 2) {
            Object value = pairs[i + 1];
            if (value instanceof Long ? (Long) value < 0 : value == null) {
                continue;
            }
            out.append(",\"").append(pairs[i]).append("\":");
            // Nearly all are these two. They keep the recursive writer cold, which is dear to compile.
            if (value instanceof Long) {
                out.append((long) value);
            } else if (value instanceof String) {
                string(out, (String) value);
            } else {
                value(out, value, 1);
            }
        }
        return out;
    }

    private static StringBuilder value(StringBuilder out, Object value, int depth) {
        if (value == null || depth > MAX_DEPTH) {
            return out.append("null");
        }
        if (value instanceof Boolean || value instanceof Long || value instanceof Integer) {
            return out.append(value);
        }
        if (value instanceof Number) {
            double number = ((Number) value).doubleValue();
            return Double.isFinite(number) ? out.append(number) : out.append("null");
        }
        String separator = "";
        if (value instanceof Map) {
            out.append('{');
            for (Map.Entry<?, ?> entry : ((Map<?, ?>) value).entrySet()) {
                string(out.append(separator), String.valueOf(entry.getKey())).append(':');
                value(out, entry.getValue(), depth + 1);
                separator = ",";
            }
            return out.append('}');
        }
        if (value instanceof Iterable && !(value instanceof java.nio.file.Path)) {
            out.append('[');
            for (Object item : (Iterable<?>) value) {
                value(out.append(separator), item, depth + 1);
                separator = ",";
            }
            return out.append(']');
        }
        if (value.getClass().isArray()) {
            out.append('[');
            for (int i = 0; i < Array.getLength(value); i++) {
                value(out.append(i == 0 ? "" : ","), Array.get(value, i), depth + 1);
            }
            return out.append(']');
        }
        return string(out, value.toString());
    }

    private static StringBuilder string(StringBuilder out, String text) {
        out.append('"');
        int from = 0;
        for (int i = 0; i < text.length(); i++) {
            char c = text.charAt(i);
            if (c < ' ' || c == '"' || c == '\\') {
                out.append(text, from, i).append('\\');
                from = i + 1;
                if (c >= ' ') {
                    out.append(c);
                } else if (c == '\n' || c == '\t') {
                    out.append(c == '\n' ? 'n' : 't');
                } else {
                    out.append("u00").append(HEX[c >> 4]).append(HEX[c & 15]);
                }
            }
        }
        return (from == 0 ? out.append(text) : out.append(text, from, text.length())).append('"');
    }
}
