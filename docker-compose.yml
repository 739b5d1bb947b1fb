# Postgres, three nodes, and HAProxy on 127.0.0.1:6432. docs/cluster.md shows how to set the four secrets.
name: freshet

x-node: &node
  build: .
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    postgres:
      condition: service_healthy
  healthcheck:
    test: [CMD, curl, --fail, --silent, "http://127.0.0.1:6480/readyz"]
    interval: 2s
    start_period: 10s

x-node-environment: &node-environment
  FRESHET_UPSTREAM: host=postgres user=service dbname=app
  PGPASSWORD: ${SERVICE_PASSWORD:?}
  FRESHET_CLUSTER_SECRET: ${CLUSTER_SECRET:?}
  FRESHET_PEERS: node1=node1:6433,node2=node2:6433,node3=node3:6433
  FRESHET_RAFT_LISTEN: ":6433"

services:
  postgres:
    image: postgres:18
    command: [postgres, -c, wal_level=logical, -c, max_slot_wal_keep_size=10GB]
    restart: unless-stopped
    shm_size: 256mb
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
      SERVICE_PASSWORD: ${SERVICE_PASSWORD:?}
      APP_PASSWORD: ${APP_PASSWORD:?}
    volumes:
      - postgres:/var/lib/postgresql
      - ./docker/roles.sql:/docker-entrypoint-initdb.d/roles.sql:ro
    healthcheck:
      # Over TCP, which the server that runs the first scripts does not offer.
      test: [CMD, pg_isready, --host=127.0.0.1]
      interval: 2s
      start_period: 30s

  node1:
    <<: *node
    environment: {<<: *node-environment, FRESHET_NODE_ID: node1}
    volumes: ["node1:/var/lib/freshet"]
  node2:
    <<: *node
    environment: {<<: *node-environment, FRESHET_NODE_ID: node2}
    volumes: ["node2:/var/lib/freshet"]
  node3:
    <<: *node
    environment: {<<: *node-environment, FRESHET_NODE_ID: node3}
    volumes: ["node3:/var/lib/freshet"]

  haproxy:
    image: haproxy:3.2-alpine
    restart: unless-stopped
    ports: ["127.0.0.1:6432:6432"]
    volumes: ["./docker/haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro"]
    depends_on:
      node1: {condition: service_healthy}
      node2: {condition: service_healthy}
      node3: {condition: service_healthy}
    healthcheck:
      test: [CMD, wget, --quiet, --spider, "http://127.0.0.1:6480/readyz"]
      interval: 2s

volumes:
  postgres:
  node1:
  node2:
  node3:
