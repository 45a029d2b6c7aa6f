// Prints what node-postgres sees, for comparison between the proxy and the upstream. Argument: a URL.
const { Client } = require("pg");
const Cursor = require("pg-cursor");

const TIERS = "SELECT tier, count(*) FROM customers GROUP BY 1 ORDER BY 1";

async function main() {
  const client = new Client({ connectionString: process.argv[2], statement_timeout: 60000, application_name: "node" });
  await client.connect();
  console.log((await client.query("SHOW statement_timeout")).rows);
  for (const age of [30, 60]) {
    const text = "SELECT count(*) FROM customers WHERE age > $1 AND region = ANY($2)";
    console.log((await client.query({ name: "older", text, values: [age, ["bay", "alps"]] })).rows);
  }
  await client.query("SELECT count(nope) FROM customers WHERE age > $1", [1]).catch((error) => console.log(error.code));
  const cursor = client.query(new Cursor(TIERS));
  console.log(await cursor.read(2), await cursor.read(2));
  await cursor.close();
  console.log((await client.query(`SELECT 1; ${TIERS}`)).map((result) => result.rows));
  await client.end();
}

main();
