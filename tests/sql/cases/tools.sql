-- Model-written statements in the shapes that ORMs and BI tools generate.
-- name: django_annotate
SELECT "orders"."status", COUNT(DISTINCT "orders"."customer_id") AS "n", SUM("orders"."total") FILTER (WHERE UPPER("orders"."channel"::text) LIKE UPPER('%we%')) AS "web"
FROM "orders" INNER JOIN "customers" ON ("orders"."customer_id" = "customers"."id") WHERE NOT ("customers"."age" = 30 AND "customers"."age" IS NOT NULL) GROUP BY "orders"."status" ORDER BY 2 DESC;
-- name: django_trunc_month
SELECT DATE_TRUNC('month', "customers"."joined" AT TIME ZONE 'UTC') AS "month", COUNT("customers"."id") AS "n" FROM "customers"
WHERE "customers"."joined" BETWEEN '2023-01-01 00:00:00+00:00'::timestamptz AND '2023-12-31 23:59:59.999999+00:00'::timestamptz GROUP BY 1;
-- name: django_aggregate_of_annotation
SELECT AVG("n") FROM (SELECT COUNT("orders"."id") AS "n" FROM "customers" LEFT OUTER JOIN "orders" ON ("customers"."id" = "orders"."customer_id") GROUP BY "customers"."id") subquery;
-- name: django_count_of_distinct_rows
SELECT COUNT(*) FROM (SELECT DISTINCT "customers"."id" AS "col1", "customers"."profile" AS "col2", "customers"."score" AS "col3" FROM "customers"
INNER JOIN "orders" ON ("customers"."id" = "orders"."customer_id") WHERE "orders"."total" > 100) subquery;
-- name: rails_groupdate
SELECT COUNT(*) AS count_all, DATE_TRUNC('week', "orders"."placed"::timestamptz AT TIME ZONE 'Etc/UTC' + INTERVAL '1 day')::date - 1 AS week FROM "orders" WHERE ("orders"."placed" IS NOT NULL) GROUP BY 2;
-- name: prisma_count
SELECT COUNT(*) FROM (SELECT "public"."orders"."id" FROM "public"."orders" WHERE 1=1 OFFSET 0) AS "sub";
-- name: hibernate_count
select c1_0.tier,count(distinct o1_0.id),cast(sum(o1_0.total) as float(53)) from customers c1_0 left join orders o1_0 on c1_0.id=o1_0.customer_id
where lower(c1_0.city) like 'b%' escape '' group by c1_0.tier order by 1 offset 0 rows fetch first 10 rows only;
-- name: entity_framework_sum
SELECT o.status AS "Key", count(*)::int AS "Count", COALESCE(sum(o.total), 0.0) AS "Sum", avg(o.id::double precision) FROM orders AS o GROUP BY o.status;
-- name: looker_measures
SELECT (TO_CHAR(DATE_TRUNC('month', orders."placed" ), 'YYYY-MM')) AS "orders.month", COALESCE(SUM(orders."total" ), 0) AS "orders.total", COUNT(DISTINCT customers."id" ) AS "customers.count"
FROM public.orders AS orders LEFT JOIN public.customers AS customers ON (orders."customer_id") = (customers."id") GROUP BY (DATE_TRUNC('month', orders."placed" )) ORDER BY 1 DESC FETCH NEXT 500 ROWS ONLY;
-- name: looker_pivot
SELECT * FROM (SELECT *, DENSE_RANK() OVER (ORDER BY z___min_rank) as z___pivot_row_rank, RANK() OVER (PARTITION BY z__pivot_col_rank ORDER BY z___min_rank) as z__pivot_col_ordering
FROM (SELECT *, MIN(z___rank) OVER (PARTITION BY tier) as z___min_rank FROM (SELECT *, RANK() OVER (ORDER BY n DESC, z__pivot_col_rank, tier) AS z___rank
FROM (SELECT *, DENSE_RANK() OVER (ORDER BY active NULLS LAST) AS z__pivot_col_rank FROM (SELECT active, tier, COUNT(*) n FROM customers GROUP BY 1, 2) ww) bb) aa) xx) zz WHERE z___pivot_row_rank <= 500;
-- name: metabase_cumulative
SELECT "source"."m", SUM(COUNT(*)) OVER (ORDER BY "source"."m" ASC ROWS UNBOUNDED PRECEDING) AS "count"
FROM (SELECT DATE_TRUNC('month', CAST("public"."orders"."placed" AS timestamp)) AS "m" FROM "public"."orders") AS "source" GROUP BY "source"."m" ORDER BY "source"."m" ASC;
-- name: metabase_day_of_week
SELECT COALESCE(NULLIF((CAST(extract(isodow from "orders"."placed") AS integer) + 1) % 7, 0), 7) AS "placed", COUNT(*) FROM "orders" GROUP BY 1 ORDER BY 1;
-- name: metabase_json_field selects
SELECT ("customers"."profile"#>> array['plan']::text[])::text AS "plan", COUNT(*) FROM "customers" GROUP BY "plan";
-- name: superset_time_grains
SELECT DATE_TRUNC('minute', shipped) + INTERVAL '30 minute' * FLOOR(EXTRACT(minute FROM shipped) / 30) > '2024-02-01 12:00', COUNT(*) FROM orders GROUP BY 1;
-- name: tableau_fixed_person
SELECT "t0"."year" AS "cohort", SUM("orders"."total") FROM "orders" INNER JOIN (SELECT "customer_id", CAST(TRUNC(EXTRACT(QUARTER FROM MIN("placed"))) AS INTEGER) AS "year" FROM "orders" GROUP BY 1) "t0"
ON ("orders"."customer_id" IS NOT DISTINCT FROM "t0"."customer_id") GROUP BY 1;
-- name: tableau_relationship
SELECT "t0"."tier", SUM("t0"."income") FROM (SELECT "customers"."id", MIN("customers"."tier") AS "tier", MIN("customers"."income") AS "income" FROM "orders"
INNER JOIN "customers" ON ("orders"."customer_id" = "customers"."id") WHERE "orders"."status" = 'paid' GROUP BY 1) "t0" GROUP BY 1;
-- name: tableau_bins
SELECT CAST(FLOOR(("customers"."age" / 5.0000000000000000)) AS BIGINT) AS "Age (bin)", COUNT(1) FROM "customers" GROUP BY 1;
-- name: tableau_date_text
SELECT CAST(TRUNC(EXTRACT(YEAR FROM "placed")) AS INTEGER) * 10000 + CAST(TRUNC(EXTRACT(MONTH FROM "placed")) AS INTEGER) * 100 + CAST(TRUNC(EXTRACT(DAY FROM "placed")) AS INTEGER) AS "md", SUM(1) FROM "orders" GROUP BY 1;
-- name: tableau_week_number
SELECT CAST(FLOOR((7 + EXTRACT(DOY FROM "placed") - 1 + EXTRACT(DOW FROM DATE_TRUNC('YEAR', "placed"))) / 7) AS INTEGER), COUNT(1) FROM "orders" GROUP BY 1;
-- name: tableau_constant_group
SELECT SUM("total"), 1 AS "one" FROM "orders" GROUP BY 2 HAVING (COUNT(1) > 0);
-- name: powerbi_left_join_dimension
select "rows"."category", sum(cast("rows"."quantity" as decimal)) as "a0" from (select "$Outer"."quantity", "$Inner"."category" from "order_lines" "$Outer"
left outer join "products" "$Inner" on ("$Outer"."product_id" = "$Inner"."id")) "rows" group by "category" limit 1000001;
-- name: cube_dev_primary_keys
SELECT keys.status, sum(c.income) FROM (SELECT DISTINCT o.status, c.id FROM customers c LEFT JOIN orders o ON c.id = o.customer_id) keys LEFT JOIN customers c ON keys.id = c.id GROUP BY 1;
-- name: pandas_wrapper
SELECT anon_1.status, anon_1.n FROM (SELECT orders.status AS status, count(orders.id) AS n FROM orders WHERE orders.total >= 10::NUMERIC(10, 2) AND true GROUP BY orders.status) AS anon_1 LIMIT ALL;
-- name: dbt_date_spine
with days as (select (date '2024-01-01' + (row_number() over (order by 1) - 1) * interval '1 day')::date d from generate_series(1, 10))
select d, count(o.id) from days left join orders o on o.placed = d group by 1;
-- name: series_in_select_list
with days as (select generate_series(date '2024-01-01', date '2024-01-10', interval '1 day')::date as d)
select d, count(o.id) from days left join orders o on o.placed = d group by 1;
-- name: unnest_in_select_list
select s, count(o.id) from (select unnest(array['paid', 'lost']) s) t left join orders o on o.status = s group by 1;
-- name: unnest_with_ordinality
select n, count(*) from unnest(array['paid', 'open']) with ordinality t(s, n) join orders on status = s group by 1;
-- name: series_between_released_ends shape
select m from generate_series((select date_trunc('month', min(placed)) from orders), (select max(placed) from orders), '1 month') m;
