-- Expressions as reports write them. test_totality.py checks each function on its own.
-- name: arithmetic
select sum(age / 7), sum(age % 7), sum(-age), sum(age ^ 2), sum(|/ age), sum(@ score), sum(age * 1.5 / 3), sum(age << 1), sum(age # 5) from customers;
-- name: mathematics
select avg(ln(income)), avg(sqrt(age)), avg(power(score, 2)), avg(log(income)), sum(round(income, -2)), sum(ceil(score)), avg(pi() * age) from customers;
-- name: conditions
select count(*) filter (where age between 20 and 30), count(*) filter (where age not between symmetric 50 and 30),
count(*) filter (where active is not true), count(*) filter (where (age > 30) is unknown), count(*) filter (where income is distinct from null),
count(*) filter (where age not in (20, 30, null)), count(*) filter (where age <> all (array[20, 30])), count(*) filter (where age > any ('{70,60}')) from customers;
-- name: row_comparisons
select count(*) filter (where (status, channel) in (('paid', 'web'), ('open', 'app'))), count(*) filter (where (placed, id) > ('2024-06-01', 500)),
count(*) filter (where (status, channel) is distinct from ('paid', 'web')) from orders;
-- name: patterns
select count(*) filter (where city like 'B%'), count(*) filter (where city not ilike '%R%'), count(*) filter (where surname ~ '7$'),
count(*) filter (where surname !~* 'E1'), count(*) filter (where surname similar to '%(1|2)3'), count(*) filter (where city like any (array['A%', 'C%'])),
count(*) filter (where surname like '%1#_%' escape '#'), count(*) filter (where city ^@ 'Be'), count(*) filter (where city not like all (array['A%', 'C%'])) from customers;
-- name: pattern_from_public_table
select count(*) from customers c join regions r on c.region like r.name || '%';
-- name: char_columns
select count(*) filter (where code = 'a'), count(*) filter (where code like 'a'), count(*) filter (where code like 'a%'), count(*) filter (where code ~ 'b $'),
sum(length(code)), sum(octet_length(code)), count(*) filter (where code = left(city, 1)), count(*) filter (where code < 'bb'), count(*) filter (where upper(code) = 'BB') from customers;
-- name: text_functions
select sum(position('r' in city)), sum(length(trim(both 's' from surname))), sum(length(concat_ws('-', city, age, null))), sum(length(surname || age)),
sum(substring(surname from '[0-9]+')::int), sum(split_part(surname, 'e', 2)::int), sum(length(overlay(city placing 'xx' from 2 for 1))),
sum(length(format('%s: %s', city, age))), sum(length(lpad(age::text, 4, '0'))) from customers;
-- name: text_to_arrays
select sum(array_length(string_to_array(surname, 'a'), 1)), count(*) filter (where 'surn' = any (string_to_array(surname, 'a'))),
sum(((regexp_match(surname, '([0-9]+)'))[1])::int), sum(cardinality(regexp_split_to_array(city, 'r'))) from customers;
-- name: dates
select avg(shipped::date - placed), sum(extract(doy from placed + 30)), avg(extract(epoch from shipped - placed)),
count(*) filter (where shipped > placed + interval '3 days'), sum(date_part('day', shipped - placed)), count(date(shipped)) from orders;
-- name: ages
select sum(extract(year from age(joined))), sum(date_part('year', age(now(), joined))), sum(current_date - joined::date) from customers;
-- name: interval_functions
select count(*) filter (where placed + make_interval(days => id % 5) > shipped), sum(extract(day from justify_hours(id * interval '1 hour'))),
count(*) filter (where placed + (id % 5 || ' days')::interval > shipped) from orders;
-- name: overlaps
select count(*) from orders where (placed, shipped) overlaps (date '2024-03-01', date '2024-04-01');
-- name: time_of_day
select count(*) from orders where shipped::time between '09:00' and '17:00' and extract(isodow from shipped) < 6;
-- name: relative_dates
select count(*) from orders where placed > current_date - interval '100 years' and shipped < localtimestamp + interval '100 years' and placed < now() + '100 years';
-- name: casts
select sum(score::int), sum(income::numeric(8, 1)), sum(age::text::float8), count(*) filter (where tier::text = 'gold'), count(*) filter (where tier > 'basic'),
sum(length(city::char(3))), count(*) filter (where age::bool) from customers;
-- name: json
select count(*) filter (where profile @> '{"plan": "paid"}'), sum((profile -> 'seats')::int), count(*) filter (where profile ? 'plan'),
count(*) filter (where profile #>> '{plan}' = 'free'), count(jsonb_extract_path_text(profile, 'plan')), count(profile['plan']), count(profile -> 0) from customers;
-- name: collation
select count(*) from customers where city collate "C" > 'C';
-- name: formatted_results
select status, to_char(sum(total), 'FM$999,999,990.00'), count(*) || ' orders', round(avg(total))::int, to_char(avg(total), '999G999D9'),
repeat('#', (count(*) / 500)::int), format('%s (%s)', status, count(*)), concat(round(100.0 * count(*) / sum(count(*)) over (), 1), '%') from orders group by 1;
-- name: odd_names
select count(*) as "a ""b"" c", sum("O".total) as "select", 1 as x, 2 as x from public.orders as "O";
-- name: odd_strings
select count(*) from customers where city in (E'O\'Hare', $$back\slash$$, U&'\0141ódź', '{"a",b}', '', 'NULL');
-- name: constants_keep_their_meaning
select count(*), extract(dow from date '2024-03-03'), extract(isodow from date '2024-03-03'), 7 / 2, 2 ^ 3 ^ 2, - 2 ^ 2, 5 % -3, '{"a": [1]}'::jsonb -> 'a' ->> 0,
substring('abcdef' from 2 for 3), trim(leading 'x' from 'xxa'), position('b' in 'abc'), to_char(date '2024-03-03', 'Dy DD'), 'a' || 1, interval '1-2' year to month,
timestamp '2024-01-01' at time zone 'Asia/Tokyo', (array[4, 5])[2], 3 in (1, null), 'ab' like 'a_', 1.50::numeric(3, 1), 'abc'::char(2), 5 # 3, 1 << 4, @ -5,
date_part('dow', date '2024-03-03'), make_interval(days => 2), 1 is distinct from null, overlay('abc' placing 'x' from 2), 1e3, 'NaN'::float8 > 1, E'a\\b' from orders;
-- name: opaque_constants
select count(*), '10.0.0.1'::inet, '{"a": 1}'::json, 'x'::name, '\x01'::bytea from orders;
-- name: parsed_dates
select count(to_date(to_char(placed, 'DD/MM/YYYY'), 'DD/MM/YYYY')), sum(extract(doy from to_date(to_char(placed, 'YYYYMMDD'), 'YYYYMMDD'))),
sum(extract(minute from to_timestamp(shipped::text, 'YYYY-MM-DD HH24:MI:SS'))), sum(extract(hour from make_timestamp(2024, 1, 1, id % 24, 0, 0))) from orders;
-- name: date_at_time_zone
select sum(extract(hour from placed at time zone 'Asia/Tokyo')), sum(length(substring(status from 2::smallint))), sum(num_nulls(shipped, total)) from orders;
-- name: arrays
select count(*) filter (where array[status, channel] @> array['web']), count(*) filter (where array[status] && '{paid,open}'),
sum(length(array_to_string(array[status, channel], ','))), count(*) filter (where status in (channel, 'paid')) from orders;
-- name: buckets_from_an_array
select width_bucket(total, array[10, 50, 100]::numeric[]), count(*) from orders group by 1;
-- name: constant_ranges
select count(*) filter (where age <@ int4range(20, 30)), count(*) filter (where not '(40,)'::int4range @> age),
       count(*) filter (where tstzrange('2023-02-01', '2023-03-01', '[]') @> joined) from customers;
-- name: ranges_from_rows
select lo, count(*) from customers join (values (18, 30), (30, null)) b(lo, hi) on age <@ int4range(lo, hi) group by 1;
-- name: range_names_its_days
select count(customer_id) from visits where at <@ tstzrange('2026-03-02', '2026-03-04');
-- name: contained_by
select count(*) from customers where '{"plan": "paid"}' <@ profile and array[region] <@ array['alps', 'bay'];
-- name: null_tests_of_rows
select (age, income) is null, (age, income) is not null, not (age, income) is null, num_nonnulls(age, income), count(*) from customers group by 1, 2, 3, 4;
-- name: zone_as_an_interval
select extract(hour from joined at time zone interval '-05:30'), count(*) from customers group by 1;
-- name: zone_as_an_interval_from_local_time
select extract(hour from shipped at time zone interval '3 hours'), count(*) from orders group by 1;
-- name: zone_by_region
select extract(hour from joined at time zone case region when 'alps' then 'Europe/Zurich' else 'UTC' end), count(*) from customers group by 1;
-- name: labels_of_an_enum
select t, count(c.id) from unnest(enum_range(null::tier)) t left join customers c on c.tier = t group by 1;
-- name: number_from_text
select sum(to_number(substr(surname, 8), '9999')), sum(to_number((age - 50) || '.25', '99.99')) from customers;
-- name: letters_and_hashes
select chr(65 + age / 20), count(*) filter (where hashtext(surname) % 2 = 0) from customers group by 1;
-- name: clock_timestamp
select count(*) from customers where joined < clock_timestamp();
-- name: slices
select (array_agg(status order by n desc))[:2], array_remove((array_agg(status order by n))[2:], 'paid') from (select status, count(*) n from orders group by 1) t;
-- name: zone_as_an_interval_on_a_rounded_time
select sum(extract(hour from joined::timestamptz(3) at time zone interval '5:00')) from customers;
-- name: numbering_odd_arrays
select sum(v * n), count(*) from customers,
unnest(case when age > 50 then '{{1,2},{3,4}}'::int[] when age > 30 then '[0:2]={1,2,3}' end) with ordinality u(v, n);
-- name: numbering_a_constant_odd_array
select sum(v * n * age) from customers, unnest('[0:1][1:2]={{1,2},{3,4}}'::int[]) with ordinality u(v, n);
-- name: joined_paths
select sum(length(path)) from (select array_to_string(array_agg(channel order by id), ' -> ') path from orders group by customer_id) t where path like 'web%';
