-- The first of two passes: each person's L1 norm, with no grouping by key unless they have a negative value.
--
-- Gives: the total mass of each bucket, and whether its people could be remembered.
-- Guarantees: a person is in one bucket for each measure, whose edge is at least the L1 norm of their totals by group.
-- Why: The mass is the sum of the sizes of a person's rows, which by the triangle inequality is at least that norm
-- under any grouping. A float sum that is no longer exact is replaced by 1e150, which gets no weight. A person with a
-- negative value gets the exact norm instead, from their own rows grouped by the keys of the second pass. Who is in
-- which bucket stays upstream, in a variable that ends with the transaction. Whether that list fitted only picks
-- between two second passes with equal results.

-- Written by `python -m tests.planner.regenerate` from here on, for this statement:
--   SELECT status, sum(total) FROM orders GROUP BY 1
WITH unkeyed AS (
    SELECT t1."customer_id" AS person, 1 AS value_0, true AS counted_0, t1."total" AS value_1, true AND t1."total" <>
        'NaN' AS counted_1 FROM "public"."orders" AS t1 WHERE (NOT (t1."customer_id" IS NULL))
), row_sizes AS (
    SELECT person, count(*) FILTER (WHERE counted_0) AS mass_0, CASE WHEN sum(abs((value_1 * 1e2)::int8)::float8) FILTER
        (WHERE counted_1) >= 9007199254740992 THEN 1e150 ELSE (sum(abs((value_1 * 1e2)::int8)::float8) FILTER (WHERE
        counted_1))::int8 END AS mass_1, bool_or((value_1 < 0) IS TRUE) AS has_negative
    FROM unkeyed
    GROUP BY person
), keyed AS (
    SELECT t1."customer_id" AS person, t1."status"::text COLLATE "C" AS key_0, 1 AS value_0, true AS counted_0,
        t1."total" AS value_1, true AND t1."total" <> 'NaN' AS counted_1 FROM "public"."orders" AS t1 WHERE (NOT
        (t1."customer_id" IS NULL))
), person_totals AS (
    SELECT person, count(*) FILTER (WHERE counted_0) AS total_0, sum(value_1) FILTER (WHERE counted_1) AS total_1,
        bool_or((value_1 < 0) IS TRUE) AS has_negative
    FROM keyed
    WHERE EXISTS (SELECT FROM row_sizes WHERE has_negative)
    GROUP BY person, key_0
), person_masses AS (
    SELECT person, mass_0, mass_1 FROM row_sizes WHERE NOT has_negative
    UNION ALL
    SELECT person, sum(abs(total_0)), sum(abs(total_1)) * 1e2 FROM person_totals GROUP BY person HAVING
        bool_or(has_negative)
), people AS (
    SELECT person::text AS id, mass_0, mass_1, ceil(ln(NULLIF((mass_0)::float8, 0)) * 11.541560327111707::float8 -
        1e-9)::int4 AS bucket_0, ceil(ln(NULLIF((mass_1)::float8 / 1e2::float8, 0)) * 11.541560327111707::float8 -
        1e-9)::int4 AS bucket_1
    FROM person_masses
), buckets AS (
    SELECT bucket_0, bucket_1, sum(mass_0) AS mass_0, sum(mass_1) AS mass_1,
           (array_agg(id) FILTER (WHERE (SELECT sum(octet_length(id) + 16) <= 48000000 FROM people)))::text AS ids
    FROM people
    GROUP BY bucket_0, bucket_1
), remembered AS (
    SELECT COALESCE(json_agg(listed)::text, '[]') AS document
    FROM (SELECT bucket_0, bucket_1, ids FROM buckets) AS listed
)
SELECT measure, bucket, trunc(sum(mass) * (ARRAY[1e0, 1])[measure + 1]),
       (SELECT set_config('dpproxy.buckets', document, true) <> '' FROM remembered) AND bool_and(ids IS NOT NULL)
FROM buckets CROSS JOIN LATERAL (SELECT unnest(ARRAY[0, 1]) AS measure, unnest(ARRAY[bucket_0, bucket_1]) AS bucket,
    unnest(ARRAY[mass_0, mass_1]) AS mass) AS stacked
WHERE bucket IS NOT NULL
GROUP BY measure, bucket
