-- For the small query: one row a person.
create table members (id integer primary key, region text, age integer);
insert into members
select id, (array['north', 'east', 'south', 'west'])[1 + id % 4], 18 + id * 37 % 70
from generate_series(1, 6000) as id;

-- For growth in groups: 50,000 people with 6 clicks each, spread over 1,000 sites and 10,000 pages.
create table sites (id integer primary key);
create table pages (id integer primary key);
create table clicks (person_id integer, site_id integer, page_id integer);
insert into sites select generate_series(0, 999);
insert into pages select generate_series(0, 9999);
insert into clicks select click / 6, click % 1000, click % 10000 from generate_series(0, 299999) as click;

-- For the timing channel: 4,000 people with 5 visits each, and the same with one more person who has many.
create table visits (person_id integer, minutes integer);
create table visits_plus_1000 (like visits);
create table visits_plus_100000 (like visits);
insert into visits select 1 + visit / 5, visit % 60 from generate_series(0, 19999) as visit;
insert into visits_plus_1000 table visits union all select 0, 30 from generate_series(1, 1000);
insert into visits_plus_100000 table visits union all select 0, 30 from generate_series(1, 100000);
