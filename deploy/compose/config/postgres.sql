-- Semel owns its database and is no superuser. pg_read_all_stats shows it how old others' transactions are.
\getenv password SEMEL_DATABASE_PASSWORD
create role semel login password :'password' in role pg_read_all_stats;
create database semel owner semel;
