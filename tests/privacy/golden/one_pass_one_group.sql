-- One pass, where all of a person's rows have the same keys.
--
-- Gives: for each group and measure, the total and the mass of every bucket of people.
-- Guarantees: all of a person's totals for a measure lie in one bucket, whose edge is at least their norm.
-- Why: `person_totals` groups by the person alone, so a person has one row there even if the proof about their keys
-- were wrong. The size of that one total is their norm in L1 and in L2. All later steps only add up people's totals
-- within a bucket.

-- Written by `python -m tests.planner.regenerate` from here on, for this statement:
--   SELECT tier, sum(total) FROM orders JOIN customers ON customers.id = customer_id GROUP BY 1
WITH contributions AS (
    SELECT t1."customer_id" AS person, t2."tier" AS key_0, 1 AS value_0, true AS counted_0, t1."total" AS value_1, true
        AND t1."total" <> 'NaN' AS counted_1 FROM ("public"."orders" AS t1 CROSS JOIN "public"."customers" AS t2) WHERE
        (t2."id" = t1."customer_id") AND (t1."customer_id" = t2."id") AND (NOT (t1."customer_id" IS NULL)) AND (NOT
        (t2."id" IS NULL))
), person_totals AS (
    SELECT person, min(key_0) AS key_0, (count(*) FILTER (WHERE counted_0) > 0)::int4 AS total_0,
        LEAST(COALESCE(sum(abs((value_1 * 1e2)::int8)::float8) FILTER (WHERE counted_1), 0), 9007199254740992)::int8 - 2
        * LEAST(COALESCE(sum(abs((value_1 * 1e2)::int8)::float8) FILTER (WHERE value_1 < 0 AND counted_1), 0),
        9007199254740992)::int8 AS total_1
    FROM contributions
    GROUP BY person
), bucketed AS (
    SELECT key_0, total_0, total_0 AS mass_0, 0 AS bucket_0, total_1, abs(total_1) AS mass_1,
        ceil(ln(NULLIF((abs(total_1))::float8 / 1e2::float8, 0)) * 11.541560327111707::float8 - 1e-9)::int4 AS bucket_1
    FROM person_totals
), merged AS (
    SELECT key_0, 0 AS bucket_0, sum(total_0) AS total_0, sum(mass_0) AS mass_0, bucket_1, sum(total_1) AS total_1,
        sum(mass_1) AS mass_1
    FROM bucketed
    GROUP BY key_0, bucket_1
), bucket_totals AS (
    SELECT key_0, measure, bucket, sum(total) AS total, sum(mass) AS mass
    FROM merged CROSS JOIN LATERAL (SELECT unnest(ARRAY[0, 1]) AS measure, unnest(ARRAY[bucket_0, bucket_1]) AS bucket,
        unnest(ARRAY[total_0, total_1]) AS total, unnest(ARRAY[mass_0, mass_1]) AS mass) AS stacked
    GROUP BY key_0, measure, bucket
)
SELECT group_number, measure,
       string_agg(concat_ws(' ', bucket, trunc(total * (ARRAY[1e0, 1])[measure + 1]), trunc(mass * (ARRAY[1e0,
           1])[measure + 1])), ' ')
FROM bucket_totals JOIN ROWS FROM (unnest('{"0","1"}'::int4[]), unnest('{"0","0"}'::int8[]),
    unnest('{"=basic","=gold"}'::text[])) AS groups(group_number, centre, listed_0) ON COALESCE('=' || key_0::text, '')
    COLLATE "C" = listed_0
WHERE CASE WHEN mass > 0 THEN bucket END IS NOT NULL
GROUP BY group_number, measure
