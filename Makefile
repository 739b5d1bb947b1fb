# PG picks a major version of PostgreSQL. By default any installed server from 15 on will do.
PG ?=
TESTFLAGS ?=
BENCH ?= .
POSTGRES = bin=$$(scripts/postgres $(PG)) && FRESHET_PG_BIN=$$bin

.PHONY: build run test test-clients bench lint

build:
	go build -o bin/freshet ./cmd/freshet

run: build
	@$(POSTGRES) exec bin/freshet dev

test:
	$(POSTGRES) go test -count=1 -timeout=30m $(TESTFLAGS) ./...

# make test skips a client that is not installed.
test-clients:
	scripts/clients
	$(POSTGRES) FRESHET_ALL_CLIENTS=true PATH="$$PATH:/usr/sbin" go test -count=1 -run='Client|HAProxy' $(TESTFLAGS) ./integration

# The clients get one core's worth of threads, so that their scheduler does not spin against the server.
bench:
	$(POSTGRES) go test -run='^$$' -bench='$(BENCH)' -benchtime=1x -cpu=1 -timeout=3h ./integration

lint:
	go vet ./...
	golangci-lint run
