-- Key domains. A case without `selects` shows that its keys are public, so that it can lose no group.
-- name: declared_enum_boolean
select status, tier, active, count(*) from orders join customers c on c.id = customer_id group by 1, 2, 3;
-- name: undeclared_text selects
select city, code, count(*) from customers group by 1, 2;
-- name: declared_with_undeclared selects
select status, channel, count(*) from orders group by 1, 2;
-- name: foreign_key_to_public_table
select region, count(*) from customers group by 1;
-- name: foreign_key_through_left_join
select r.coast, r.name, count(*) from customers c left join regions r on r.name = c.region and r.coast group by 1, 2;
-- name: in_list
select city, count(*) from customers where city in ('Bern', 'O''Hare', 'Łódź', 'nowhere') group by 1;
-- name: in_list_of_char
select code, count(*) from customers where code in ('a', 'bb ') group by 1;
-- name: equality_with_char
select code, code || '|', length(code), count(*) from customers where code = 'a' group by 1;
-- name: or_of_equalities
select channel, count(*) from orders where channel = 'web' or channel = 'app' group by 1;
-- name: in_list_of_expression
select left(surname, 8), count(*) from customers where left(surname, 8) in ('surname1', 'surname2') group by 1;
-- name: in_public_subquery
select city, count(*) from customers where city in (select 'Bern' union select 'Cork') group by 1;
-- name: case_constants
select case when age < 30 then 'young' when age < 60 then 'middle' end, count(*) from customers group by 1;
-- name: nested_case
select case when active then case when income > 50000 then 'rich' else 'other' end else status end, count(*)
from customers c join orders on customer_id = c.id group by 1;
-- name: simple_case
select case channel when 'web' then 1 when 'app' then 2 else 0 end, count(*) from orders group by 1;
-- name: functions_of_declared
select upper(status) || '-' || tier, coalesce(nullif(status, 'open'), 'none'), count(*) from orders join customers c on c.id = customer_id group by 1, 2;
-- name: constant_key
select 'all' as k, 5, null, count(*) from orders group by 1, 2, 3;
-- name: declared_integers
select age, count(*) from customers group by 1;
-- name: integer_bins
select age / 10 * 10, floor(age / 7.0), age % 2, count(*) from customers group by 1, 2, 3;
-- name: bins_over_filtered_range
select floor(total / 25) * 25, count(*) from orders where total between 0 and 500 group by 1;
-- name: float_bins
select floor(score / 0.5) * 0.5, round(score), count(*) from customers where score >= -3 and score < 9 group by 1, 2;
-- name: rounded_to_digits
select round(score::numeric, 1), count(*) from customers where score between 0 and 5 group by 1;
-- name: rounded_to_hundreds
select round(income, -4), count(*) from customers where income between 0 and 200000 group by 1;
-- name: width_bucket
select width_bucket(income, 0, 120000, 12), count(*) from customers group by 1;
-- name: capped_bins
select least(floor(total / 100), 3), count(*) from orders where total >= 0 group by 1;
-- name: days
select placed, count(*) from orders group by 1 order by 1;
-- name: weeks_months_years
select date_trunc('week', placed), date_trunc('month', placed)::date, extract(year from placed), count(*) from orders group by 1, 2, 3;
-- name: formatted_months
select to_char(placed, 'YYYY-MM'), to_char(placed, 'Mon'), to_char(placed, '"Q"Q'), count(*) from orders group by 1, 2, 3;
-- name: fields_need_no_range
select extract(dow from joined), extract(hour from joined)::int, count(*) from customers group by 1, 2;
-- name: day_names_need_no_range
select to_char(joined, 'Day'), to_char(joined, 'HH24'), count(*) from customers group by 1, 2;
-- name: months_of_filtered_timestamptz
select date_trunc('month', joined), count(*) from customers where joined >= '2023-01-01' and joined < '2024-06-01' group by 1 order by 1;
-- name: days_in_another_zone
select (joined at time zone 'America/New_York')::date, count(*) from customers where joined between '2023-03-01' and '2023-04-01' group by 1;
-- name: truncated_in_another_zone
select date_trunc('day', joined, 'Asia/Kolkata'), count(*) from customers where joined between '2023-03-01' and '2023-04-01' group by 1;
-- name: hours_of_a_day
select date_trunc('hour', shipped), count(*) from orders where shipped::date = '2024-05-05' group by 1;
-- name: months_of_a_year_filter
select date_trunc('month', shipped), count(*) from orders where extract(year from shipped) = 2024 group by 1;
-- name: months_of_a_formatted_filter selects
select date_trunc('month', shipped), count(*) from orders where to_char(shipped, 'YYYY') = '2024' group by 1;
-- name: date_bin
select date_bin('6 hours', shipped, '2024-01-01'), count(*) from orders where shipped >= '2024-02-01' and shipped < '2024-02-08' group by 1;
-- name: epoch_buckets
select to_timestamp(floor(extract(epoch from shipped) / 3600) * 3600), count(*) from orders where shipped between '2024-02-01' and '2024-02-03' group by 1;
-- name: quarter_hours
select date_trunc('hour', shipped) + floor(date_part('minute', shipped) / 15) * interval '15 min', count(*) from orders
where shipped between '2024-02-01' and '2024-02-02' group by 1;
-- name: year_and_month_as_number
select extract(year from placed) * 100 + extract(month from placed), count(*) from orders group by 1;
-- name: made_date
select make_date(extract(year from placed)::int, extract(month from placed)::int, 1), count(*) from orders group by 1;
-- name: month_by_text
select to_date(to_char(placed, 'YYYY-MM'), 'YYYY-MM'), substring(placed::text, 1, 7), count(*) from orders group by 1, 2;
-- name: days_since
select (date '2025-01-01' - placed) / 30, count(*) from orders group by 1;
-- name: months_since_first_order
with f as (select customer_id, min(placed) first from orders group by 1)
select extract(month from age(date_trunc('month', placed), date_trunc('month', first))), count(*) from orders join f using (customer_id) group by 1;
-- name: weeks_since_first_order
select (placed - first) / 70, count(*) from (select placed, min(placed) over (partition by customer_id) first from orders) t group by 1;
-- name: range_by_public_subquery
select date_trunc('month', shipped), count(*) from orders where shipped >= date '2024-03-01' and shipped < date '2024-03-01' + 90 group by 1;
-- name: filter_outside_the_release selects
select * from (select date_trunc('month', shipped) m, count(*) from orders group by 1) t where m >= '2024-01-01' and m < '2025-06-01';
-- name: unbounded_months selects
select date_trunc('quarter', joined), count(*) from customers group by 1;
-- name: null_key selects
select date_trunc('year', shipped), count(*) from orders group by 1;
-- name: ntile_within_person
select q, count(*) from (select ntile(4) over (partition by customer_id order by id) q from orders) t group by 1;
-- name: json_field selects
select profile ->> 'plan', (profile ->> 'seats')::int, count(*) from customers group by 1, 2;
-- name: interval_key selects
select date_trunc('day', shipped - placed), count(*) from orders group by 1;
-- name: age_as_key
select a, extract(month from a), n from (select age(date_trunc('month', placed), timestamptz '2024-01-01') a, count(*) n from orders group by 1) t;
-- name: longest_age_of_each_person
select extract(month from a), count(*) from (select max(age(shipped, '2023-12-01')) a from orders group by customer_id) t group by 1;
-- name: dates_from_public_table
select date_trunc('month', shipped), count(*) from orders, (values (timestamp '2024-02-01', timestamp '2024-06-01')) p(a, b) where shipped >= a and shipped < b group by 1;
-- name: dates_from_cte
with p as (select date '2024-02-01' a, date '2024-06-01' b) select shipped::date, count(*) from orders, p where shipped between a and b group by 1;
-- name: dates_from_scalar_subquery
with p as (select date '2024-02-01' a, date '2024-06-01' b) select shipped::date, count(*) from orders where shipped >= (select a from p) and shipped < (select b from p) group by 1;
-- name: open_ended_relative_range selects
select date_trunc('year', joined), count(*) from customers where joined > now() - interval '100 years' group by 1;
-- name: range_below_a_subquery
select m, avg(s) from (select customer_id, date_trunc('month', shipped) m, sum(total) s from orders where shipped between '2024-01-01' and '2024-07-01' group by 1, 2) t group by 1;
-- name: range_above_a_subquery
select m, avg(s) from (select customer_id, date_trunc('month', shipped) m, sum(total) s from orders group by 1, 2) t where m between '2024-01-01' and '2024-07-01' group by 1;
-- name: range_in_left_join
select date_trunc('month', o.shipped), count(*) from customers c left join orders o on o.customer_id = c.id and o.shipped between '2024-01-01' and '2024-07-01' group by 1;
-- name: range_in_union
select date_trunc('month', t), count(*) from (select shipped t from orders union all select joined::timestamp from customers) u where t >= '2024-01-01' and t < '2024-04-01' group by 1;
-- name: negated_range
select date_trunc('month', shipped), count(*) from orders where not (shipped < '2024-01-01' or shipped >= '2024-04-01') group by 1;
-- name: two_ranges
select shipped::date, count(*) from orders where shipped between '2024-01-01' and '2024-01-09' or shipped between '2024-07-01' and '2024-07-09' group by 1;
-- name: week_from_sunday
select shipped::date - extract(dow from shipped)::int, count(*) from orders where shipped between '2024-01-01' and '2024-03-01' group by 1;
-- name: hours_over_a_change_of_clocks
select date_trunc('hour', joined at time zone 'Europe/Berlin'), count(*) from customers where joined between '2023-10-20' and '2023-11-05' group by 1;
-- name: minutes_of_a_month
select date_trunc('minute', shipped), count(*) from orders where shipped >= '2024-01-01' and shipped < '2024-01-04' group by 1;
-- name: whole_epoch_buckets
select extract(epoch from shipped)::bigint / 86400 * 86400, count(*) from orders where shipped between '2024-01-01' and '2024-03-01' group by 1;
-- name: epoch_buckets_of_declared_dates
select floor(extract(epoch from placed) / 604800) * 604800, count(*) from orders group by 1;
-- name: case_over_declared_range
select case when age < 30 then age / 5 else 99 end, count(*) from customers group by 1;
-- name: labelled_bins
select (age / 10 * 10)::text || '-' || (age / 10 * 10 + 9), count(*) from customers group by 1;
-- name: custom_order
select status, count(*) from orders group by 1 order by array_position(array['returned', 'paid', 'open'], status);
-- name: sign_and_remainder
select sign(score), id % 4, count(*) from customers group by 1, 2;
-- name: enum_in_list_as_text
select tier::text, count(*) from customers where tier in ('plus', 'gold') group by 1;
-- name: nullable_comparison
select income > 50000, income is null, count(*) from customers group by 1, 2;
-- name: key_from_filter_on_public_table
select p.category, p.price, count(*) from order_lines join products p on p.id = product_id where price > 20 and quantity * price > 60 group by 1, 2;
-- name: not_in_list
select status, count(*) from orders where status not in ('open') group by 1;
-- name: split_text selects
select part, count(*) from customers, unnest(string_to_array(city, 'r')) part group by 1;
-- name: split_text_in_select_list selects
select unnest(string_to_array(city, 'r')), count(*) from customers group by 1;
-- name: linked_keys
select a.product_id, b.product_id, count(*) from order_lines a join order_lines b using (order_id) where a.product_id < b.product_id group by 1, 2;
-- name: histogram_between_released_ends
with s as (select avg(score) - 2 * stddev(score) lo, avg(score) + 2 * stddev(score) hi from customers)
select width_bucket(score, lo, hi, 10), count(*) from customers, s group by 1 order by 1;
-- name: top_n_and_other
select case when status in (select status from orders group by 1 order by count(*) desc limit 1) then status else 'other' end, count(*) from orders group by 1;
-- name: key_equal_to_a_released_value
select placed, count(*) from orders where placed = (select placed from orders group by 1 order by count(*) desc, 1 limit 1) group by 1;
-- name: cohort_months_as_number
with f as (select customer_id, min(placed) d from orders group by 1)
select (extract(year from placed) - extract(year from d)) * 12 + extract(month from placed) - extract(month from d), count(distinct customer_id)
from orders join f using (customer_id) group by 1;
-- name: cohort_and_weeks
with f as (select customer_id, date_trunc('quarter', min(placed))::date d from orders group by 1)
select d, (placed - d) / 91, count(distinct customer_id) from orders join f using (customer_id) group by 1, 2;
-- name: greatest_of_dates
select date_trunc('month', greatest(placed, '2024-06-01')), coalesce(placed, '2020-01-01') > '2024-03-01', count(*) from orders group by 1, 2;
-- name: iso_weeks
select extract(isoyear from placed), extract(week from placed), to_char(placed, 'IYYY-"W"IW'), count(*) from orders group by 1, 2, 3;
-- name: month_ends
select (date_trunc('month', placed) + interval '1 month - 1 day')::date, count(*) from orders group by 1;
-- name: fiscal_year
select extract(year from placed + interval '9 months'), extract(quarter from placed - interval '3 months'), count(*) from orders group by 1, 2;
-- name: weekend_flag
select case when extract(isodow from shipped) in (6, 7) then 'weekend' else 'weekday' end, extract(hour from shipped)::int / 6, count(*) from orders group by 1, 2;
-- name: varchar_against_text_list
select city::text, upper(city), count(*) from customers where city = any ('{Bern,Cork}'::varchar[]) group by 1, 2;
-- name: numeric_list_for_integers
select quantity, count(*) from order_lines where quantity in (1.0, 2.5, 3) group by 1;
-- name: float_list
select round(score), count(*) from customers where round(score) in (1, 2.5, 3) group by 1;
-- name: dates_against_timestamps
select shipped::date, count(*) from orders where shipped::date in (timestamp '2024-03-01', timestamp '2024-03-02 12:00') group by 1;
-- name: null_or_value
select city, count(*) from customers where city is null or city = 'Bern' group by 1;
-- name: coalesce_of_left_join
select coalesce(o.status, 'none'), coalesce(p.category, 'none'), count(*) from customers c left join orders o on o.customer_id = c.id
left join order_lines l on l.order_id = o.id left join products p on p.id = l.product_id group by 1, 2;
-- name: not_null_column_of_left_join
select b.tier, count(*) from customers a left join customers b on b.id = a.id and b.active group by 1;
-- name: not_null_column_under_rollup
select t, count(*) from (select id, tier t from customers group by id, rollup (tier)) g group by 1;
-- name: null_from_lag_and_empty_filter
select p, m, count(*) from (select lag(tier) over (partition by id) p, max(tier) filter (where active) over (partition by id) m from customers) t group by 1, 2;
-- name: null_from_empty_subquery
select (select tier from customers where id = customer_id and active), count(*) from orders group by 1;
-- name: lag_with_default
select p, count(*) from (select lag(status, 1, 'first') over (partition by customer_id order by id) p from orders) t group by 1;
-- name: filter_on_one_picked_value
select a, b, count(*) from (select min(status) a, max(status) b from orders group by customer_id) t where a = 'open' group by 1, 2;
-- name: rounded_float_as_text
select round(score)::text, count(*) from customers where score between -3 and 9 group by 1;
-- name: rounded_numeric_as_text
select round(score::numeric, 1) || ' points', count(*) from customers where score between 0 and 2 group by 1;
-- name: listed_values_keep_their_scale_and_padding
select concat(code, '|'), (age / 10)::numeric(4, 1)::text, count(*) from customers where code in ('a', 'bb') and (age / 10)::numeric(4, 1) in (2, 3) group by 1, 2;
-- name: days_of_a_shifted_clock
select count(customer_id) from visits where at - interval '5 hours' >= '2026-03-02' and at - interval '5 hours' < '2026-03-03';
-- name: days_of_an_epoch_range
select floor(extract(epoch from at) / 3600), count(customer_id) from visits where extract(epoch from at) >= 1772409600 and extract(epoch from at) < 1772496000 group by 1;
-- name: date_from_its_parts
select (extract(year from placed) || '-' || extract(month from placed) || '-1')::date, count(*) from orders group by 1;
