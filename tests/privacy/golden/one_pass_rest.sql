-- One pass with an L2 bound and a hidden cell for the keys that are not listed.
--
-- Gives: for each group and measure, the total and the mass of every bucket of people.
-- Guarantees: all of a person's totals for a measure lie in one bucket, whose edge is at least their norm. The norm is
-- L2.
-- Why: Many keys share the hidden cell, and a hundred totals of 1 have an L2 norm of 10 but move it by 100. So the list
-- is joined first, and `person_totals` groups by the cell. From there on the argument is that of one_pass_l2.sql.

-- Written by `python -m tests.planner.regenerate` from here on, for this statement:
--   SELECT status, sum(total) FROM orders GROUP BY 1
WITH contributions AS (
    SELECT t1."customer_id" AS person, t1."status"::text COLLATE "C" AS key_0, 1 AS value_0, true AS counted_0,
        t1."total" AS value_1, true AND t1."total" <> 'NaN' AS counted_1 FROM "public"."orders" AS t1 WHERE (NOT
        (t1."customer_id" IS NULL))
), person_totals AS (
    SELECT person, group_number, count(*) FILTER (WHERE counted_0) AS total_0, LEAST(COALESCE(sum(abs((value_1 *
        1e2)::int8)::float8) FILTER (WHERE counted_1), 0), 9007199254740992)::int8 - 2 * LEAST(COALESCE(sum(abs((value_1
        * 1e2)::int8)::float8) FILTER (WHERE value_1 < 0 AND counted_1), 0), 9007199254740992)::int8 AS total_1
    FROM contributions LEFT JOIN ROWS FROM (unnest('{"0","1"}'::int4[]), unnest('{"=open","=paid"}'::text[])) AS
        domain_0(place_0, listed_0) ON COALESCE('=' || key_0::text, '') COLLATE "C" = listed_0
    CROSS JOIN LATERAL (SELECT COALESCE(place_0, 2) * 1 AS group_number) AS groups
    GROUP BY person, group_number
), bucketed AS (
    SELECT group_number, total_0, (total_0::numeric * total_0) AS mass_0, ceil(ln(NULLIF((sum((total_0::numeric *
        total_0)) OVER (PARTITION BY person))::float8, 0)) * 5.7707801635558535::float8 - 1e-9)::int4 AS bucket_0,
        total_1, (total_1::numeric * total_1) AS mass_1, ceil(ln(NULLIF((sum((total_1::numeric * total_1)) OVER
        (PARTITION BY person))::float8 / 1e4::float8, 0)) * 5.7707801635558535::float8 - 1e-9)::int4 AS bucket_1
    FROM person_totals
), merged AS (
    SELECT group_number, bucket_0, sum(total_0) AS total_0, sum(mass_0) AS mass_0, bucket_1, sum(total_1) AS total_1,
        sum(mass_1) AS mass_1
    FROM bucketed
    GROUP BY group_number, bucket_0, bucket_1
), bucket_totals AS (
    SELECT group_number, measure, bucket, sum(total) AS total, sum(mass) AS mass
    FROM merged CROSS JOIN LATERAL (SELECT unnest(ARRAY[0, 1]) AS measure, unnest(ARRAY[bucket_0, bucket_1]) AS bucket,
        unnest(ARRAY[total_0, total_1]) AS total, unnest(ARRAY[mass_0, mass_1]) AS mass) AS stacked
    GROUP BY group_number, measure, bucket
)
SELECT group_number, measure,
       string_agg(concat_ws(' ', bucket, trunc(total * (ARRAY[1e0, 1])[measure + 1]), trunc(mass * (ARRAY[1e0,
           1])[measure + 1])), ' ')
FROM bucket_totals
WHERE CASE WHEN mass > 0 THEN bucket END IS NOT NULL
GROUP BY group_number, measure
