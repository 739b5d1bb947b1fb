const { Client } = require("pg");

async function main() {
  const client = new Client();
  await client.connect();
  const created = await client.query(
    "CREATE STREAM TABLE totals WITH (schedule = 'manual', refresh_mode = 'differential') AS " +
      "SELECT shop, sum(amount) AS total FROM sales GROUP BY shop",
  );
  console.log(created.command, "STREAM TABLE"); // the driver keeps only a tag's first word
  for (const binary of [false, true]) {
    await client.query("INSERT INTO sales VALUES ($1, $2)", ["a", 10]);
    const read = { name: "read", text: "SELECT total::int FROM totals WHERE shop = $1", values: ["a"], binary, rows: 1 };
    console.log(String((await client.query(read)).rows[0].total));
  }
  await client.end();
}

main();
