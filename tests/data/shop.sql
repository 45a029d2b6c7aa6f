-- A small made-up shop with a column of each kind of type, NULL people and heavy tails.
SELECT setseed(0.125);
CREATE TYPE tier AS ENUM ('basic', 'plus', 'gold');

CREATE TABLE regions (name text PRIMARY KEY, coast boolean NOT NULL);
INSERT INTO regions VALUES ('alps', false), ('bay', true), ('cape', true), ('dale', false), ('void', false);

CREATE TABLE products (id int PRIMARY KEY, category text NOT NULL, price numeric(8, 2) NOT NULL);
INSERT INTO products SELECT i, (ARRAY['books', 'games', 'tools'])[1 + i % 3], 5 + 3 * i FROM generate_series(1, 12) i;

CREATE TABLE customers (
    id int PRIMARY KEY, region text REFERENCES regions, tier tier NOT NULL, age int, income numeric, score float8,
    city varchar(20), code char(3), active boolean, joined timestamptz, profile jsonb, surname text, email text
);
INSERT INTO customers
SELECT i, (ARRAY['alps', 'bay', 'cape', 'dale'])[1 + floor(random() * 4)], (enum_range(NULL::tier))[1 + floor(random() ^ 2 * 3)],
       CASE WHEN random() < 0.95 THEN 18 + floor(random() * 60) END,
       CASE WHEN random() < 0.7 THEN round((15000 + random() * 90000)::numeric, 2) END, random() * 12 - 3,
       (ARRAY['Arles', 'Bern', 'Cork', 'Łódź', 'O''Hare'])[1 + floor(random() * 5)], (ARRAY['a', 'bb', 'ccc'])[1 + i % 3],
       random() < 0.8, timestamptz '2023-01-01 00:00Z' + random() * interval '500 days',
       jsonb_build_object('plan', (ARRAY['free', 'paid'])[1 + i % 2], 'seats', 1 + i % 7), 'surname' || i, i || '@example.com'
FROM generate_series(1, 2000) i;

CREATE TABLE orders (
    id serial PRIMARY KEY, customer_id int REFERENCES customers, status text, channel text NOT NULL,
    total numeric(10, 2), placed date, shipped timestamp
);
INSERT INTO orders (customer_id, status, channel, total, placed)
SELECT id, (ARRAY['paid', 'paid', 'open', 'returned'])[1 + floor(random() * 4)], (ARRAY['web', 'app', 'store'])[1 + floor(random() * 3)],
       exp(2 + random() * 4), date '2024-01-01' + floor(random() * 366)::int
FROM (SELECT id, least(80, floor(2 / power(random() + 1e-9, 0.55)) - 2)::int AS n FROM customers) c, generate_series(1, n);
UPDATE orders SET shipped = placed + random() * interval '6 days' WHERE status <> 'open';
CREATE INDEX ON orders (customer_id);

CREATE TABLE order_lines (order_id int REFERENCES orders, line int, product_id int REFERENCES products, quantity int, PRIMARY KEY (order_id, line));
INSERT INTO order_lines
SELECT id, line, 1 + floor(random() * 12), 1 + floor(random() * 4) FROM orders, generate_series(1, 1 + id % 3) line;

CREATE TABLE visits (customer_id int, at timestamptz NOT NULL, page text, ms int);
INSERT INTO visits
SELECT CASE WHEN i % 500 > 0 THEN 1 + floor(random() * 2000) END, timestamptz '2026-03-01 00:00Z' + random() * interval '5 days',
       (ARRAY['/home', '/search', '/pay'])[1 + floor(random() * 3)], floor(exp(3 + random() * 3))
FROM generate_series(1, 15000) i;

CREATE TABLE secrets (value text);
ANALYZE;
