FROM golang:1.26-bookworm AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN go build -trimpath -o /freshet ./cmd/freshet

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl tzdata \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --create-home --home-dir /var/lib/freshet freshet
COPY --from=build /freshet /usr/local/bin/freshet
USER freshet
ENV FRESHET_LISTEN=:6432 FRESHET_HTTP=:6480 FRESHET_DATA_DIR=/var/lib/freshet
VOLUME /var/lib/freshet
EXPOSE 6432 6480 6433
HEALTHCHECK --interval=2s --timeout=2s --start-period=10s CMD ["curl", "--fail", "--silent", "http://127.0.0.1:6480/readyz"]
ENTRYPOINT ["freshet"]
CMD ["serve"]
