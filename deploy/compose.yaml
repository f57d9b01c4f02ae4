# A stateful service on PostgreSQL, behind the router, with a console.
# Set POSTGRES_PASSWORD and ADMIN_TOKEN, and run `docker compose --file deploy/compose.yaml up`.
name: rooms

x-store: &store
  LEASEHOLD_STORE: "postgres://rooms@postgres:5432/rooms"
  LEASEHOLD_APP: rooms
  PGPASSWORD: ${POSTGRES_PASSWORD:?}

x-client: &client
  # The router exits until a worker or the console has created the schema.
  restart: unless-stopped
  depends_on:
    postgres: { condition: service_healthy }

services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: rooms
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes: ["data:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, rooms]
      interval: 2s
      retries: 30

  worker:
    <<: *client
    # Your programs, on top of Leasehold's image. `serve` runs once for each shard. It listens on
    # a free port, and then calls `leasehold address "$(hostname -i):PORT"`.
    image: rooms:1
    command: [run, --shards, "16", --prepare, /usr/local/bin/load, --, /usr/local/bin/serve]
    deploy: { replicas: 3 }
    # The prepare timeout, the handoff timeout, and one and a half lease durations.
    stop_grace_period: 65s
    environment:
      <<: *store
      LEASEHOLD_LEASE_DURATION: 10s
      LEASEHOLD_HANDOFF_TIMEOUT: 20s
      LEASEHOLD_PREPARE_TIMEOUT: 30s

  router:
    <<: *client
    image: leasehold:0.2.0
    command: [route, --listen, "0.0.0.0:8000", --key, "path:1", --shards, "16"]
    ports: ["127.0.0.1:8000:8000"]
    # Longer than its stop timeout.
    stop_grace_period: 30s
    environment:
      <<: *store
      LEASEHOLD_ROUTE_STOP_TIMEOUT: 25s

  console:
    <<: *client
    image: leasehold:0.2.0
    command: [serve, --listen, "0.0.0.0:8080"]
    ports: ["127.0.0.1:8080:8080"]
    environment:
      <<: *store
      LEASEHOLD_ADMIN_TOKEN: ${ADMIN_TOKEN:?}

volumes:
  data:
