import asyncio

import asyncpg


async def main():
    conn = await asyncpg.connect()
    print(await conn.execute("CREATE STREAM TABLE totals WITH (schedule = 'manual', refresh_mode = 'differential') AS "
                             "SELECT shop, sum(amount) AS total FROM sales GROUP BY shop"))
    read = await conn.prepare("SELECT total FROM totals WHERE shop = $1")
    await conn.copy_records_to_table("sales", records=[("a", 10)])
    print(await read.fetchval("a"))
    await conn.executemany("INSERT INTO sales VALUES ($1, $2)", [("a", 4), ("a", 6)])
    async with conn.transaction():
        async for row in read.cursor("a", prefetch=1):
            print(row["total"])
    await conn.close()


asyncio.run(main())
