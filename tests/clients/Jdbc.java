import java.sql.*;

/** Prints what pgJDBC sees, for comparison between the proxy and the upstream. Arguments: URL, user, password. */
public class Jdbc {
    static void print(ResultSet rows, String... columns) throws SQLException {
        while (rows.next()) {
            for (String column : columns) System.out.print(rows.getObject(column) + " ");
            System.out.println();
        }
    }

    public static void main(String[] arguments) throws SQLException {
        try (Connection session = DriverManager.getConnection(arguments[0], arguments[1], arguments[2])) {
            System.out.println(session.isValid(30));
            DatabaseMetaData catalog = session.getMetaData();
            print(catalog.getTables(null, "public", "order%", new String[] {"TABLE"}), "TABLE_NAME");
            print(catalog.getColumns(null, "public", "order_lines", "%"), "COLUMN_NAME", "TYPE_NAME", "IS_NULLABLE");
            print(catalog.getPrimaryKeys(null, "public", "order_lines"), "COLUMN_NAME");
            print(catalog.getImportedKeys(null, "public", "order_lines"), "PKTABLE_NAME", "FKCOLUMN_NAME");

            // From the sixth run the statement is named, and some of its columns come in binary.
            PreparedStatement older = session.prepareStatement(
                "SELECT tier, count(*) AS n, count(*) / 2.0 AS half FROM customers"
                + " WHERE age > ? AND joined > ? GROUP BY 1 ORDER BY 1");
            for (int age = 30; age < 38; age++) {
                older.setInt(1, age);
                older.setTimestamp(2, Timestamp.valueOf("2023-02-01 00:00:00"));
                print(older.executeQuery(), "tier", "n", "half");
            }

            session.setAutoCommit(false);
            session.setReadOnly(true);
            Statement paged = session.createStatement();
            Savepoint before = session.setSavepoint();
            try {
                paged.execute("DELETE FROM customers");
            } catch (SQLException error) {
                System.out.println(error.getSQLState());
                session.rollback(before);
            }
            paged.setFetchSize(1);
            print(paged.executeQuery("SELECT tier, count(*) AS n FROM customers GROUP BY 1 ORDER BY 1"), "tier", "n");
            session.commit();
        }
    }
}
