import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;

/** Appends its maximum heap in Mi to /out/heap twice a second, and exits when /out/exit appears. */
public class Heap {
    public static void main(String[] arguments) throws Exception {
        while (!Files.deleteIfExists(Path.of("/out/exit"))) {
            String line = (Runtime.getRuntime().maxMemory() >> 20) + "\n";
            Files.writeString(Path.of("/out/heap"), line, StandardOpenOption.CREATE, StandardOpenOption.APPEND);
            Thread.sleep(500);
        }
    }
}
