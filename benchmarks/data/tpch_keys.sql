alter table nation add primary key (n_nationkey);
alter table customer add primary key (c_custkey), add foreign key (c_nationkey) references nation;
alter table orders add primary key (o_orderkey), add foreign key (o_custkey) references customer;
alter table lineitem add primary key (l_orderkey, l_linenumber), add foreign key (l_orderkey) references orders;
create index on orders (o_custkey);
