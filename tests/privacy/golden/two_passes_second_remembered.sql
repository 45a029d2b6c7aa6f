-- The second pass, which finds the clipped people in the first pass's list.
--
-- Gives: for each group, each measure's sum with every person weighted as their bucket is, times 2^20.
-- Guarantees: one person moves the sums by at most the bound times 2^20 in L1. Here the bound is 500.
-- Why: Both passes read one snapshot of a stored table, so they meet the same rows. A person's rows count in full, less
-- the weight that their bucket loses: the array holds 2^20 less each bucket's weight, and beyond it all is lost. A
-- bucket's weight times its edge is at most the bound times 2^20. The arithmetic is exact, and the ids are keys of one
-- object, so a row loses one weight. Equal ids have equal hashes, so the sieve hides nobody who is in the object.

-- Written by `python -m tests.planner.regenerate` from here on, for this statement:
--   SELECT status, sum(total) FROM orders GROUP BY 1
WITH clipped_0 AS (
    SELECT jsonb_object_agg(id, COALESCE(('{"24576","108992","186261","257795","3244...}'::int8[])[bucket_0 - (72) + 1],
        1048576)) AS by_id, bit_or(B'1'::bit(16384) >> (hashtext((id) COLLATE "C") & 16383)) AS sieve
    FROM json_to_recordset(current_setting('dpproxy.buckets')::json) AS buckets(bucket_0 int, ids text),
         unnest(ids::text[]) AS id
    WHERE bucket_0 >= 72
), clipped_1 AS (
    SELECT jsonb_object_agg(id, COALESCE(('{"24576","109548","187493","258962","3244...}'::int8[])[bucket_1 - (72) + 1],
        1048576)) AS by_id, bit_or(B'1'::bit(16384) >> (hashtext((id) COLLATE "C") & 16383)) AS sieve
    FROM json_to_recordset(current_setting('dpproxy.buckets')::json) AS buckets(bucket_1 int, ids text),
         unnest(ids::text[]) AS id
    WHERE bucket_1 >= 72
), contributions AS (
    SELECT t1."customer_id" AS person, t1."status"::text COLLATE "C" AS key_0, 1 AS value_0, true AS counted_0,
        t1."total" AS value_1, true AND t1."total" <> 'NaN' AS counted_1 FROM "public"."orders" AS t1 WHERE (NOT
        (t1."customer_id" IS NULL))
), totals AS (
    SELECT key_0, count(*) FILTER (WHERE counted_0) AS plain_0, sum(((SELECT by_id FROM clipped_0) ->
        (person::text))::int8) FILTER (WHERE get_bit((SELECT sieve FROM clipped_0), (hashtext((person::text) COLLATE
        "C") & 16383)) = 1 AND counted_0) AS lost_0, sum(value_1) FILTER (WHERE counted_1) AS plain_1, sum(((SELECT
        by_id FROM clipped_1) -> (person::text))::numeric * value_1) FILTER (WHERE get_bit((SELECT sieve FROM
        clipped_1), (hashtext((person::text) COLLATE "C") & 16383)) = 1 AND counted_1) AS lost_1
    FROM contributions
    GROUP BY key_0
)
SELECT group_number, trunc((COALESCE(plain_0::numeric, 0) * 1048576 - COALESCE(lost_0, 0)) * 1e0),
    trunc((COALESCE(plain_1::numeric, 0) * 1048576 - COALESCE(lost_1, 0)) * 1e2)
FROM totals JOIN ROWS FROM (unnest('{"0","1"}'::int4[]), unnest('{"0","0"}'::int8[]),
    unnest('{"=open","=paid"}'::text[])) AS groups(group_number, centre, listed_0) ON COALESCE('=' || key_0::text, '')
    COLLATE "C" = listed_0
