-- The tables that the workload reads, from the TPC-H specification (Transaction Processing Performance Council).
create table nation (
    n_nationkey integer,
    n_name text,
    n_regionkey integer,
    n_comment text
);

create table customer (
    c_custkey integer,
    c_name text,
    c_address text,
    c_nationkey integer,
    c_phone text,
    c_acctbal numeric(15, 2),
    c_mktsegment text,
    c_comment text
);

create table orders (
    o_orderkey integer,
    o_custkey integer,
    o_orderstatus text,
    o_totalprice numeric(15, 2),
    o_orderdate date,
    o_orderpriority text,
    o_clerk text,
    o_shippriority integer,
    o_comment text
);

create table lineitem (
    l_orderkey integer,
    l_partkey integer,
    l_suppkey integer,
    l_linenumber integer,
    l_quantity numeric(15, 2),
    l_extendedprice numeric(15, 2),
    l_discount numeric(15, 2),
    l_tax numeric(15, 2),
    l_returnflag text,
    l_linestatus text,
    l_shipdate date,
    l_commitdate date,
    l_receiptdate date,
    l_shipinstruct text,
    l_shipmode text,
    l_comment text
);
