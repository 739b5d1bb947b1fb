\getenv app_password APP_PASSWORD
\getenv service_password SERVICE_PASSWORD

CREATE ROLE app LOGIN PASSWORD :'app_password';
CREATE ROLE service LOGIN REPLICATION PASSWORD :'service_password' IN ROLE app;
CREATE DATABASE app OWNER app;
