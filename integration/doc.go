// Package integration tests and benchmarks the freshet binary against real Postgres servers, which it starts
// itself. FRESHET_PG_BIN names the folder of the server's programs; the newest installed one is the default.
package integration
