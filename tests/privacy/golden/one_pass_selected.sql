-- One pass over keys that were selected, here with an L2 bound.
--
-- Gives: for each group and measure, the total and the mass of every bucket of people.
-- Guarantees: all of a person's totals for a measure lie in one bucket, whose edge is at least their norm.
-- Why: The selected keys are a released value. They are joined first, so the norm is taken over exactly the groups that
-- get noise, and rows of other keys use up nobody's bound. From `person_totals` on the argument is that of
-- one_pass_l1.sql or one_pass_l2.sql.

-- Written by `python -m tests.planner.regenerate` from here on, for this statement:
--   SELECT channel, sum(total) FROM orders GROUP BY 1
WITH contributions AS (
    SELECT t1."customer_id" AS person, t1."channel"::text COLLATE "C" AS key_0, t1."total" AS value_0, true AND
        t1."total" <> 'NaN' AS counted_0 FROM "public"."orders" AS t1 WHERE (NOT (t1."customer_id" IS NULL))
), person_totals AS (
    SELECT person, group_number, LEAST(COALESCE(sum(abs((value_0 * 1e2)::int8)::float8) FILTER (WHERE counted_0), 0),
        9007199254740992)::int8 - 2 * LEAST(COALESCE(sum(abs((value_0 * 1e2)::int8)::float8) FILTER (WHERE value_0 < 0
        AND counted_0), 0), 9007199254740992)::int8 AS total_0
    FROM contributions JOIN ROWS FROM (unnest('{"0","1"}'::int4[]), unnest('{"0","0"}'::int8[]),
        unnest('{"=app","=web"}'::text[])) AS groups(group_number, centre, listed_0) ON COALESCE('=' || key_0::text, '')
        COLLATE "C" = listed_0
    GROUP BY person, group_number
), bucketed AS (
    SELECT group_number, total_0, (total_0::numeric * total_0) AS mass_0, ceil(ln(NULLIF((sum((total_0::numeric *
        total_0)) OVER (PARTITION BY person))::float8 / 1e4::float8, 0)) * 5.7707801635558535::float8 - 1e-9)::int4 AS
        bucket_0
    FROM person_totals
), merged AS (
    SELECT group_number, bucket_0, sum(total_0) AS total_0, sum(mass_0) AS mass_0
    FROM bucketed
    GROUP BY group_number, bucket_0
), bucket_totals AS (
    SELECT group_number, measure, bucket, sum(total) AS total, sum(mass) AS mass
    FROM merged CROSS JOIN LATERAL (SELECT unnest(ARRAY[0]) AS measure, unnest(ARRAY[bucket_0]) AS bucket,
        unnest(ARRAY[total_0]) AS total, unnest(ARRAY[mass_0]) AS mass) AS stacked
    GROUP BY group_number, measure, bucket
)
SELECT group_number, measure,
       string_agg(concat_ws(' ', bucket, trunc(total * (ARRAY[1])[measure + 1]), trunc(mass * (ARRAY[1])[measure + 1])),
           ' ')
FROM bucket_totals
WHERE CASE WHEN mass > 0 THEN bucket END IS NOT NULL
GROUP BY group_number, measure
