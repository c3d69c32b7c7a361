package obsdk.profile;

import java.io.File;
import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.StandardCopyOption;
import obsdk.Capture;

/** async-profiler. As it loads, its library binds its native methods to whichever class loaded it. */
final class AsyncProfiler implements Sampler {
    private final String options;

    AsyncProfiler(String library, String options) throws IOException {
        this.options = options;
        System.load((library.isEmpty() ? unpack() : new File(library)).getAbsolutePath());
    }

    @Override
    public void begin(File file) throws IOException {
        execute0("start,jfr," + options + ",file=" + file);
    }

    @Override
    public boolean end() throws IOException {
        execute0("stop");
        return true;
    }

    private native String execute0(String command) throws IOException;

    private static File unpack() throws IOException {
        String system = System.getProperty("os.name"), processor = System.getProperty("os.arch");
        String platform = system.startsWith("Mac") ? "macos"
                : system.toLowerCase() + "-" + processor.replace("amd64", "x64").replace("aarch64", "arm64");
        try (InputStream library = AsyncProfiler.class.getResourceAsStream(platform + "/libasyncProfiler.so")) {
            if (library == null) throw new IOException("there is no build for " + platform + "; give --profile-library");
            File file = new File(Capture.scratch(), "libasyncProfiler-" + Capture.id() + ".so");
            Files.copy(library, file.toPath(), StandardCopyOption.REPLACE_EXISTING);
            file.deleteOnExit();
            return file;
        }
    }
}
