-- A made-up shop. The seed is fixed, so a given PostgreSQL version always builds the same rows.
-- Keys are added last, which is much quicker than checking them row by row.

select setseed(0.25);

create function pg_temp.normal() returns float8 language sql volatile
    as 'select sqrt(-2 * ln(1 - random())) * cos(2 * pi() * random())';

-- One of the choices. With a skew above 1, the first are the most common.
create function pg_temp.pick(choices text[], skew float8) returns text language sql volatile
    as 'select choices[1 + floor(cardinality(choices) * random() ^ skew)::int]';

-- Public tables -------------------------------------------------------------------------------------------------------

create temp table places (place int, code text, name text, region text, cities text[]);
insert into places values
    (1, 'US', 'United States', 'Americas', '{New York,Los Angeles,Chicago,Austin,Seattle,Boise}'),
    (2, 'DE', 'Germany', 'Europe', '{Berlin,München,Hamburg,Köln,Jena}'),
    (3, 'GB', 'United Kingdom', 'Europe', '{London,Manchester,Glasgow,Bath}'),
    (4, 'FR', 'France', 'Europe', '{Paris,Lyon,Nantes,Nîmes}'),
    (5, 'JP', 'Japan', 'Asia-Pacific', '{Tokyo,Osaka,Sapporo}'),
    (6, 'BR', 'Brazil', 'Americas', '{São Paulo,Rio de Janeiro,Recife}'),
    (7, 'IN', 'India', 'Asia-Pacific', '{Mumbai,Bengaluru,Kochi}'),
    (8, 'CA', 'Canada', 'Americas', '{Toronto,Montréal,Halifax}'),
    (9, 'AU', 'Australia', 'Asia-Pacific', '{Sydney,Melbourne,Hobart}'),
    (10, 'SE', 'Sweden', 'Europe', '{Stockholm,Göteborg,Umeå}');

create table countries (code text not null, name text not null, region text not null);
insert into countries select code, name, region from places;

create table products (id int not null, name text not null, category text not null, price numeric(8, 2) not null);
insert into products
select row_number() over (order by slot, category), name, category, price
from (values
    ('books', '{Cookbook,Crime novel,Atlas,Poetry collection,Biography,Comic,Field guide,Dictionary}'::text[],
        '{24,11,39,14,19,9,22,29}'::numeric[]),
    ('electronics', '{Headphones,Charger,Keyboard,Speaker,Webcam,E-reader,Monitor,Turntable}',
        '{79,19,59,49,45,119,219,179}'),
    ('garden', '{Seed kit,Watering can,Pruners,Planter,Hose,Bird feeder,Hammock,Wheelbarrow}',
        '{12,16,23,28,34,18,69,89}'),
    ('kitchen', '{Mug,Frying pan,Kettle,Bread knife,Coffee grinder,Teapot,Blender,Stand mixer}',
        '{9,42,36,27,54,25,74,249}'),
    ('outdoors', '{Water bottle,Head torch,Backpack,Rain jacket,Camping stove,Compass,Sleeping bag,Tent}',
        '{15,26,64,99,47,17,109,189}')
) shelves (category, names, prices), unnest(names, prices) with ordinality shelf (name, price, slot);

-- Customers -----------------------------------------------------------------------------------------------------------

-- What drives each person's rows: a heavy-tailed appetite for orders, and three tastes.
create temp table people as
select id,
       1 + floor(10 * random() ^ 1.8)::int as place,
       pg_temp.pick('{Ada,Ben,Chloé,Dev,Emi,Finn,Gita,Hugo,Inês,Jon,Kai,Lena}', 1) as given_name,
       pg_temp.pick('{Adler,Brown,Costa,Dubois,Evans,Fujita,Gupta,Holm,Ito,Jones}', 1) as family_name,
       pg_temp.pick('{consumer,business,education,government}', 3) as segment,
       date '2023-01-01' + floor(1150 * random() ^ 1.4)::int as signed_up,
       exp(0.95 * pg_temp.normal()) as appetite,
       pg_temp.normal() as taste_1, pg_temp.normal() as taste_2, pg_temp.normal() as taste_3
from generate_series(1, 20000) id;

create table customers (
    id int not null, name text not null, email text not null, country text not null, city text not null,
    segment text not null, age int, signed_up date not null
);
insert into customers
select id, given_name || ' ' || family_name, lower(family_name) || id || '@example.com', code,
       pg_temp.pick(cities, 2), segment,
       case when random() < 0.97 then least(90, 18 + floor(exp(2.9 + 0.5 * pg_temp.normal()))) end,
       signed_up
from people join places using (place)
order by id;

-- Orders --------------------------------------------------------------------------------------------------------------

-- Sales grow as people sign up, peak in early December and dip at weekends.
create temp table baskets as
select row_number() over (order by placed, customer_id)::int as id, customer_id, placed,
       1 + floor(-ln(1 - random()) * case segment when 'consumer' then 0.9 else 1.5 end)::int as lines
from (
    select id as customer_id, segment, date '2024-01-01' + floor(790 * random())::int as placed, signed_up,
           random() as luck
    from people, generate_series(1, ceil(appetite * case segment when 'business' then 9 else 5 end)::int)
) visits
where placed >= signed_up
  and luck < (0.55 + 0.45 * exp(3 * (cos(2 * pi() * (date_part('doy', placed) - 340) / 365) - 1)))
             * case when date_part('isodow', placed) > 5 then 0.7 else 1 end;

create table order_lines (
    order_id int not null, line int not null, product_id int not null, quantity int not null,
    amount numeric(10, 2) not null
);
insert into order_lines
select order_id, line, product_id, quantity, quantity * price
from (
    select id as order_id, line, 1 + floor(40 * random() ^ 1.6)::int as product_id,
           least(50, floor((1 - random()) ^ -0.45))::int as quantity
    from baskets, generate_series(1, lines) line
) picked
join products on products.id = product_id;

create table orders (
    id int not null, customer_id int not null, status text not null, placed date not null,
    total numeric(10, 2) not null
);
insert into orders
select id, customer_id,
       case when placed > date '2026-02-28' - (20 * random())::int then 'open'
            when random() < 0.06 then 'cancelled'
            when random() < 0.09 then 'returned'
            else 'delivered' end,
       placed, total
from baskets join (select order_id as id, sum(amount) as total from order_lines group by 1) totals using (id)
order by id;

-- Ratings: a bias for each product, plus tastes of rank 3, plus chance ------------------------------------------------

create temp table traits as
select id, 0.4 * pg_temp.normal() as bias,
       pg_temp.normal() as trait_1, pg_temp.normal() as trait_2, pg_temp.normal() as trait_3
from products;

create table ratings (customer_id int not null, product_id int not null, stars int not null);
insert into ratings
select people.id, traits.id,
       least(5, greatest(1, round(
           3.3 + bias + (taste_1 * trait_1 + taste_2 * trait_2 + taste_3 * trait_3 + pg_temp.normal()) / 2)))
from people, traits
where abs(hashtext(people.id || ' rates ' || traits.id) % 100) < 25
order by 1, 2;

-- A week of requests, busiest in the afternoon ------------------------------------------------------------------------

-- The first 20,000 users are the customers. The rest only look around.
create table access_log (
    user_id int not null, at timestamptz not null, endpoint text not null, status int not null, ms int not null
);
insert into access_log
select user_id,
       timestamptz '2026-03-01 00:00+00' + make_interval(
           hours => 24 * day,
           secs => floor(86400 * case when random() < 0.55 then random() else 0.2 + 0.4 * (random() + random()) end)),
       endpoint,
       case when random() < 0.96 then 200 when random() < 0.7 then 404 else 500 end,
       ceil(exp(case endpoint when '/search' then 4.8 when '/checkout' then 5.5 else 3.7 end + 0.6 * pg_temp.normal()))
from (
    select user_id, day, (array['/products', '/search', '/cart', '/checkout'])[1 + floor(4 * random() ^ 1.5)] as endpoint
    from (
        select user_id, day, random() as luck, floor((1 - random()) ^ -0.4)::int as requests
        from generate_series(1, 80000) user_id, generate_series(0, 6) day
    ) visits, generate_series(1, requests)
    where luck < case when day in (0, 6) then 0.55 else 0.75 end
) requests;

-- One person runs a scraper for a day. Private answers barely move.
insert into access_log
select 4242, timestamptz '2026-03-04 00:00+00' + request * interval '864 ms', '/search', 200, 60 + request % 90
from generate_series(0, 99999) request;

-- Keys ----------------------------------------------------------------------------------------------------------------

alter table countries add primary key (code);
alter table products add primary key (id);
alter table customers add primary key (id), add foreign key (country) references countries;
alter table orders add primary key (id), add foreign key (customer_id) references customers;
alter table order_lines add primary key (order_id, line),
    add foreign key (order_id) references orders, add foreign key (product_id) references products;
alter table ratings add primary key (customer_id, product_id),
    add foreign key (customer_id) references customers, add foreign key (product_id) references products;

drop table places, people, baskets, traits;
analyze countries, products, customers, orders, order_lines, ratings, access_log;
