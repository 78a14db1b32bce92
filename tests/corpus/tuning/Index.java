import java.nio.file.Files;
import java.nio.file.Path;
import java.util.stream.Collectors;

/** Indexes a table's rows by their second column. */
public class Index {
    public static void main(String[] arguments) throws Exception {
        try (var lines = Files.lines(Path.of(arguments[0]))) {
            var rows = lines.limit(1_200_000).map(line -> line.split(","));
            System.out.println(rows.collect(Collectors.groupingBy(row -> row[1])).size());
        }
    }
}
