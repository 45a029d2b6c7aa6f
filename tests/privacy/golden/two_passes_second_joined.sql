-- The second pass, where the people were too many to remember.
--
-- Gives: for each group, each measure's sum with every person weighted as their bucket is, times 2^20.
-- Guarantees: one person moves the sums by at most the bound times 2^20 in L1. Here the bound is 500.
-- Why: `people` is computed again as in the first pass, on the same snapshot, and has one row for each person. So the
-- join repeats no row, and each loses the same weight as in two_passes_second_remembered.sql.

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
), clipped_0 AS (
    SELECT id, COALESCE(('{"24576","108992","186261","257795","3244...}'::int8[])[bucket_0 - (72) + 1], 1048576) AS
        lost_weight
    FROM people
    WHERE bucket_0 >= 72
), clipped_1 AS (
    SELECT id, COALESCE(('{"24576","109548","187493","258962","3244...}'::int8[])[bucket_1 - (72) + 1], 1048576) AS
        lost_weight
    FROM people
    WHERE bucket_1 >= 72
), contributions AS (
    SELECT t1."customer_id" AS person, t1."status"::text COLLATE "C" AS key_0, 1 AS value_0, true AS counted_0,
        t1."total" AS value_1, true AND t1."total" <> 'NaN' AS counted_1 FROM "public"."orders" AS t1 WHERE (NOT
        (t1."customer_id" IS NULL))
), totals AS (
    SELECT key_0, count(*) FILTER (WHERE counted_0) AS plain_0, sum(clipped_0.lost_weight::int8) FILTER (WHERE
        counted_0) AS lost_0, sum(value_1) FILTER (WHERE counted_1) AS plain_1, sum(clipped_1.lost_weight::numeric *
        value_1) FILTER (WHERE counted_1) AS lost_1
    FROM contributions
    LEFT JOIN clipped_0 ON clipped_0.id = (person::text) COLLATE "C"
    LEFT JOIN clipped_1 ON clipped_1.id = (person::text) COLLATE "C"
    GROUP BY key_0
)
SELECT group_number, trunc((COALESCE(plain_0::numeric, 0) * 1048576 - COALESCE(lost_0, 0)) * 1e0),
    trunc((COALESCE(plain_1::numeric, 0) * 1048576 - COALESCE(lost_1, 0)) * 1e2)
FROM totals JOIN ROWS FROM (unnest('{"0","1"}'::int4[]), unnest('{"0","0"}'::int8[]),
    unnest('{"=open","=paid"}'::text[])) AS groups(group_number, centre, listed_0) ON COALESCE('=' || key_0::text, '')
    COLLATE "C" = listed_0
