import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.URI;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import java.util.HexFormat;

/** The JDK's own server, on the address of the host's name. */
final class App {
  private App() {}

  public static void main(String[] arguments) throws IOException {
    var server = HttpServer.create(new InetSocketAddress(InetAddress.getLocalHost(), 8000), 0);
    server.createContext("/", App::answer);
    server.start();
  }

  private static void answer(HttpExchange exchange) throws IOException {
    var path = exchange.getRequestURI().getPath();
    var text =
        switch (path) {
          case "/world" -> world();
          case "/fetch" -> fetch();
          case "/refuse" -> "too large";
          default -> echo(exchange);
        };
    var body = text.getBytes(StandardCharsets.UTF_8);
    exchange.getResponseHeaders().set("X-API-Version", "1");
    exchange.sendResponseHeaders(path.equals("/refuse") ? 413 : 200, body.length);
    exchange.getResponseBody().write(body);
    exchange.close();
  }

  private static String world() throws IOException {
    // Libraries with native code unpack it into the temporary folder, and load it from there.
    var library = Files.createTempFile("native", ".so");
    var bundled = Path.of(System.getProperty("java.home"), "lib", "libverify.so");
    Files.write(library, Files.readAllBytes(bundled));
    System.load(library.toString());
    return String.join(
        " ",
        System.getProperty("user.name"),
        System.getenv("HOME"),
        System.getProperty("user.dir"),
        Files.readString(Path.of("/etc/certs/key")),
        Files.readString(Path.of("/run/app/note")));
  }

  private static String fetch() throws IOException {
    try (var page = URI.create("http://files.test/").toURL().openStream()) {
      return new String(page.readAllBytes(), StandardCharsets.UTF_8);
    }
  }

  private static String echo(HttpExchange exchange) throws IOException {
    try {
      var body = exchange.getRequestBody().readAllBytes();
      return String.join(
          " ",
          exchange.getRequestMethod(),
          exchange.getRequestURI().toString(),
          exchange.getRequestHeaders().getFirst("X-API-Key"),
          HexFormat.of().formatHex(MessageDigest.getInstance("SHA-256").digest(body)));
    } catch (NoSuchAlgorithmException error) {
      throw new IOException(error);
    }
  }
}
