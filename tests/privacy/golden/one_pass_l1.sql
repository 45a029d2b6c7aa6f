-- One pass with an L1 bound, where a person may be in several groups.
--
-- Gives: for each group and measure, the total and the mass of every bucket of people.
-- Guarantees: all of a person's totals for a measure lie in one bucket, whose edge is at least their norm. The norm is
-- L1.
-- Why: `person_totals` has one row for each person and group. The window adds up the sizes of a person's rows there, so
-- all of them get the same bucket. The list is joined last: groups that it drops count towards the norm, which can only
-- raise it. Whole cents are added as floats, which is exact below 2^53, and a total is cut off there.

-- Written by `python -m tests.planner.regenerate` from here on, for this statement:
--   SELECT status, sum(total) FROM orders JOIN customers ON customers.id = customer_id WHERE active GROUP BY 1
WITH contributions AS (
    SELECT t1."customer_id" AS person, t1."status"::text COLLATE "C" AS key_0, 1 AS value_0, true AS counted_0,
        t1."total" AS value_1, true AND t1."total" <> 'NaN' AS counted_1 FROM ("public"."orders" AS t1 CROSS JOIN
        "public"."customers" AS t2) WHERE (t2."id" = t1."customer_id") AND t2."active" AND (t1."customer_id" = t2."id")
        AND (NOT (t1."customer_id" IS NULL)) AND (NOT (t2."id" IS NULL))
), person_totals AS (
    SELECT person, key_0, count(*) FILTER (WHERE counted_0) AS total_0, LEAST(COALESCE(sum(abs((value_1 *
        1e2)::int8)::float8) FILTER (WHERE counted_1), 0), 9007199254740992)::int8 - 2 * LEAST(COALESCE(sum(abs((value_1
        * 1e2)::int8)::float8) FILTER (WHERE value_1 < 0 AND counted_1), 0), 9007199254740992)::int8 AS total_1
    FROM contributions
    GROUP BY person, key_0
), bucketed AS (
    SELECT key_0, total_0, total_0 AS mass_0, ceil(ln(NULLIF((sum(total_0) OVER (PARTITION BY person))::float8, 0)) *
        11.541560327111707::float8 - 1e-9)::int4 AS bucket_0, total_1, abs(total_1) AS mass_1,
        ceil(ln(NULLIF((sum(abs(total_1)) OVER (PARTITION BY person))::float8 / 1e2::float8, 0)) *
        11.541560327111707::float8 - 1e-9)::int4 AS bucket_1
    FROM person_totals
), merged AS (
    SELECT key_0, bucket_0, sum(total_0) AS total_0, sum(mass_0) AS mass_0, bucket_1, sum(total_1) AS total_1,
        sum(mass_1) AS mass_1
    FROM bucketed
    GROUP BY key_0, bucket_0, bucket_1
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
    unnest('{"=open","=paid"}'::text[])) AS groups(group_number, centre, listed_0) ON COALESCE('=' || key_0::text, '')
    COLLATE "C" = listed_0
WHERE CASE WHEN mass > 0 THEN bucket END IS NOT NULL
GROUP BY group_number, measure
