-- The proxy's own PostgreSQL role. It may read the sample data, and it owns the database that holds the ledger.
\getenv password PROXY_DB_PASSWORD
CREATE ROLE dpproxy LOGIN PASSWORD :'password';
GRANT SELECT ON ALL TABLES IN SCHEMA public TO dpproxy;
CREATE DATABASE ledger OWNER dpproxy;
