-- Statements that read no private row.
-- name: public_rows free
select * from products order by price desc limit 5;
-- name: public_aggregates free
select category, count(*), min(price), avg(price), string_agg(id::text, ',' order by id), sum(distinct price) from products group by rollup (1) order by 1;
-- name: public_windows free
select id, rank() over (partition by category order by price desc), ntile(3) over (order by id) from products;
-- name: public_correlated free
select id from products p where price = (select max(price) from products where category = p.category);
-- name: public_table_command free
table regions;
-- name: public_full_join free
select name, id from regions full join products on length(name) = id;
-- name: limit_zero free
select * from orders limit 0;
-- name: false_filter free
select o.*, c.surname from orders o join customers c on c.age = o.id where 1 <> 1;
-- name: false_conjunct free
select surname from customers where age > 5 and false;
-- name: null_filter free
select surname from customers where null;
-- name: wrapped_probe free
select * from (select status, count(*) from orders group by 1) t where 0 = 1;
-- name: probe_of_unknown_function free
select to_jsonb(o), string_to_array(status, '') from orders o limit 0;
-- name: aggregate_of_nothing free
select count(*), sum(total) from orders where false;
-- name: empty_in_list free
select count(*) from orders where status = any ('{}');
-- name: unused_release free
select 1 from (select count(*) from orders) t;
-- name: public_set_operations free
select category from products intersect select 'books' union all select name from regions except select 'bay';
-- name: public_series_for_each_row free
select name, generate_series(1, length(name)) from regions;
-- name: public_ages free
select avg(age(date '2030-01-01', date '2020-03-04' + id)), sum(id * interval '1 month') from products;
