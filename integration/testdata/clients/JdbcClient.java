import java.sql.*;

public class JdbcClient {
    public static void main(String[] args) throws SQLException {
        var env = System.getenv();
        // A threshold of -1 prepares at once and asks for binary results.
        var url = "jdbc:postgresql://" + env.get("PGHOST") + ":" + env.get("PGPORT") + "/" + env.get("PGDATABASE") + "?prepareThreshold=-1";
        try (var conn = DriverManager.getConnection(url, env.get("PGUSER"), env.get("PGPASSWORD"))) {
            conn.createStatement().execute("CREATE STREAM TABLE totals WITH (schedule = 'manual', refresh_mode = 'differential') AS "
                + "SELECT shop, sum(amount) AS total FROM sales GROUP BY shop");
            var listed = conn.getMetaData().getTables(null, "public", "totals", null);
            listed.next();
            System.out.println("CREATE STREAM " + listed.getString("TABLE_TYPE"));

            conn.setAutoCommit(false);
            var write = conn.prepareStatement("INSERT INTO sales VALUES ('a', ?)");
            var read = conn.prepareStatement("SELECT total FROM totals WHERE shop = ?");
            read.setFetchSize(1);
            for (int round = 0; round < 2; round++) {
                for (int amount : new int[] {4, 6}) {
                    write.setInt(1, amount);
                    write.addBatch();
                }
                write.executeBatch();
                conn.commit();
                read.setString(1, "a");
                for (var rows = read.executeQuery(); rows.next(); ) {
                    System.out.println(rows.getLong(1));
                }
            }
        }
    }
}
