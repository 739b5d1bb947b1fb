# PG picks a major version of PostgreSQL. By default any installed server from 15 on will do.
PG ?=
TESTFLAGS ?=
BENCH ?= .
POSTGRES = bin=$$(scripts/postgres $(PG)) && FRESHET_PG_BIN=$$bin

RELEASE = freshet-$(shell git describe --tags --always --dirty)-$(shell go env GOOS)-$(shell go env GOARCH)

.PHONY: build dist run test test-clients test-install bench lint

build:
	go build -o bin/freshet ./cmd/freshet

# The parser is C, so an archive is for the system that builds it.
dist:
	rm -rf dist && mkdir -p dist/$(RELEASE)
	go build -buildvcs=auto -ldflags=-s -o dist/$(RELEASE)/freshet ./cmd/freshet
	cp -R README.md CHANGELOG.md LICENSE docs packaging dist/$(RELEASE)
	cd dist && tar -czf $(RELEASE).tar.gz $(RELEASE) && rm -r $(RELEASE) && shasum -a 256 $(RELEASE).tar.gz >SHA256SUMS

run: build
	@$(POSTGRES) exec bin/freshet dev

test:
	$(POSTGRES) go test -count=1 -timeout=30m $(TESTFLAGS) ./...

# make test skips a client that is not installed.
test-clients:
	scripts/clients
	$(POSTGRES) FRESHET_ALL_CLIENTS=true PATH="$$PATH:/usr/sbin" go test -count=1 -run='Client|HAProxy|Browser|Metrics' $(TESTFLAGS) ./integration

test-install:
	$(POSTGRES) FRESHET_TEST_INSTALL=true go test -count=1 -run=Installing $(TESTFLAGS) ./integration

# The clients get one core's worth of threads, so that their scheduler does not spin against the server.
bench:
	$(POSTGRES) PATH="$$PATH:/usr/sbin" go test -v -run='^$$' -bench='$(BENCH)' -benchtime=1x -cpu=1 -timeout=3h ./integration $(TESTFLAGS)

lint:
	go vet ./...
	golangci-lint run
