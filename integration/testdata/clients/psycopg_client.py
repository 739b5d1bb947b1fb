import psycopg

with psycopg.connect(autocommit=True) as conn:
    print(conn.execute("CREATE STREAM TABLE totals WITH (schedule = 'manual', refresh_mode = 'differential') AS "
                       "SELECT shop, sum(amount) AS total FROM sales GROUP BY shop").statusmessage)
    with conn.cursor().copy("COPY sales FROM STDIN") as copy:
        copy.write_row(("a", 10))
    read = "SELECT total FROM totals WHERE shop = %s"
    print(conn.execute(read, ["a"], binary=True, prepare=True).fetchone()[0])
    with conn.pipeline():
        conn.execute("INSERT INTO sales VALUES (%s, %s)", ["a", 10])
        conn.execute("REFRESH STREAM TABLE totals")
    with conn.transaction(), conn.cursor("server_side") as cursor:
        conn.execute("SET LOCAL freshet.on_fallback = 'recompute'")
        print(cursor.execute(read, ["a"]).fetchone()[0])
