-- A made-up clinic with what real schemas have: odd names, enums, domains, composite keys, views and partitions.
SELECT setseed(0.25);
CREATE SCHEMA care;
CREATE SCHEMA "Billing Dept";
CREATE SCHEMA "v1.2";
CREATE TYPE care.sex AS ENUM ('f', 'm', 'not "said"');
CREATE DOMAIN care.patient_id AS uuid;
CREATE DOMAIN care.amount AS numeric(9, 2) CHECK (VALUE >= 0);

CREATE TABLE care.wards (code char(2) PRIMARY KEY, name text NOT NULL, ip_range cidr);
INSERT INTO care.wards VALUES ('a', 'Acute'), ('b', 'Births'), ('c', 'Cardiac');

CREATE TABLE care."Patients" (
    "PatientId" care.patient_id PRIMARY KEY, number int NOT NULL UNIQUE, "FirstName" text, "e-mail" text,
    "dateOfBirth" date, sex care.sex, "größe" real, tags text[], referred_by uuid REFERENCES care."Patients",
    nhs text UNIQUE
);
INSERT INTO care."Patients"
SELECT md5(i::text)::uuid, i, 'name' || i, i || '@example.com', date '1950-01-01' + i * 7,
       (enum_range(NULL::care.sex))[1 + i % 3], 150 + i % 40
FROM generate_series(1, 1500) i;

CREATE TABLE care.stays (
    site int, number int, patient care.patient_id NOT NULL REFERENCES care."Patients",
    ward char(2) REFERENCES care.wards, "from" date, PRIMARY KEY (site, number)
);
INSERT INTO care.stays
SELECT s, number, "PatientId", (ARRAY['a', 'b', 'c'])[1 + (number + s) % 3], date '2025-01-01' + number % 300
FROM care."Patients", generate_series(1, 2) s;

CREATE TABLE "Billing Dept"."invoice ""lines"" 100%" (
    id serial PRIMARY KEY, site int, stay int, "net amount" care.amount, FOREIGN KEY (site, stay) REFERENCES care.stays
);
INSERT INTO "Billing Dept"."invoice ""lines"" 100%" (site, stay, "net amount") SELECT site, number, 100 FROM care.stays;

CREATE TABLE care.readings (patient uuid REFERENCES care."Patients", taken timestamptz NOT NULL, pulse int2)
    PARTITION BY RANGE (taken);
CREATE TABLE care.readings_2025 PARTITION OF care.readings FOR VALUES FROM ('2025-01-01Z') TO ('2026-01-01Z');
CREATE TABLE care.readings_2026 PARTITION OF care.readings FOR VALUES FROM ('2026-01-01Z') TO ('2027-01-01Z');
INSERT INTO care.readings
SELECT "PatientId", timestamptz '2025-12-31 12:00Z' + d * interval '1 day', 70 FROM care."Patients", generate_series(0, 1) d;

-- Two paths to the person, a table behind that one, and a table that names people by their other key.
CREATE TABLE care.transplants (id int PRIMARY KEY, donor uuid REFERENCES care."Patients", recipient uuid REFERENCES care."Patients");
CREATE TABLE care.follow_ups (transplant int REFERENCES care.transplants, notes text);
CREATE TABLE "v1.2".surveys (patient_number int REFERENCES care."Patients" (number), score int);
INSERT INTO "v1.2".surveys SELECT number, 4 FROM care."Patients";

CREATE VIEW care.long_stays AS SELECT patient, ward FROM care.stays WHERE site = 1;
CREATE MATERIALIZED VIEW care.ward_totals AS SELECT ward, count(*) FROM care.stays GROUP BY 1;
CREATE TABLE "line
break" ();
ANALYZE;
