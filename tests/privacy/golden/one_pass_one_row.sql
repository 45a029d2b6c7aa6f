-- One pass, where the plan proves that a person has at most one row.
--
-- Gives: for each group and measure, the total and the mass of every bucket of people.
-- Guarantees: all of a person's totals for a measure lie in one bucket, whose edge is at least their norm. Under a
-- proved bound the bucket is 0.
-- Why: The person's one row is their total, so nothing is grouped by person. Its size is their norm in L1 and in L2,
-- and the bucket is its logarithm, rounded up. A count adds 0 or 1. Values are cut to the grid row by row, so the later
-- sums are exact. The list of groups is public, and a key matches at most one of its rows.

-- Written by `python -m tests.planner.regenerate` from here on, for this statement:
--   SELECT tier, sum(income) FROM customers GROUP BY 1
WITH contributions AS (
    SELECT t1."id" AS person, t1."tier" AS key_0, trunc(NULLIF(NULLIF(LEAST(GREATEST(t1."income", -1e100), 1e100),
        -1e100), 1e100), 60) AS value_0, true AS counted_0, 1 AS value_1, true AS counted_1 FROM "public"."customers" AS
        t1 WHERE (NOT (t1."id" IS NULL))
), person_totals AS (
    SELECT person, key_0, NULLIF(CASE WHEN counted_0 THEN value_0 END::numeric, 'NaN') AS total_0, (CASE WHEN counted_1
        THEN (value_1 IS NOT NULL)::int4 END > 0)::int4 AS total_1
    FROM contributions
    OFFSET 0
), bucketed AS (
    SELECT key_0, total_0, abs(total_0) AS mass_0, ceil(ln(NULLIF((abs(total_0))::float8, 0)) *
        11.541560327111707::float8 - 1e-9)::int4 AS bucket_0, total_1, total_1 AS mass_1, 0 AS bucket_1
    FROM person_totals
), merged AS (
    SELECT key_0, bucket_0, sum(total_0) AS total_0, sum(mass_0) AS mass_0, 0 AS bucket_1, sum(total_1) AS total_1,
        sum(mass_1) AS mass_1
    FROM bucketed
    GROUP BY key_0, bucket_0
), bucket_totals AS (
    SELECT key_0, measure, bucket, sum(total) AS total, sum(mass) AS mass
    FROM merged CROSS JOIN LATERAL (SELECT unnest(ARRAY[0, 1]) AS measure, unnest(ARRAY[bucket_0, bucket_1]) AS bucket,
        unnest(ARRAY[total_0, total_1]) AS total, unnest(ARRAY[mass_0, mass_1]) AS mass) AS stacked
    GROUP BY key_0, measure, bucket
)
SELECT group_number, measure,
       string_agg(concat_ws(' ', bucket, trunc(total * (ARRAY[1e60, 1e0])[measure + 1]), trunc(mass * (ARRAY[1e60,
           1e0])[measure + 1])), ' ')
FROM bucket_totals JOIN ROWS FROM (unnest('{"0","1"}'::int4[]), unnest('{"0","0"}'::int8[]),
    unnest('{"=basic","=gold"}'::text[])) AS groups(group_number, centre, listed_0) ON COALESCE('=' || key_0::text, '')
    COLLATE "C" = listed_0
WHERE CASE WHEN mass > 0 THEN bucket END IS NOT NULL
GROUP BY group_number, measure
