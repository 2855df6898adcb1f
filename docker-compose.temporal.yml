# Temporal on PostgreSQL, with the Web UI at http://127.0.0.1:8233. Needs Docker Compose 2.23.1 or later.
#
#   docker compose -f docker-compose.temporal.yml up -d --wait
#   export TEMPORAL_ADDRESS=127.0.0.1:7233
#
# Nothing here authenticates callers, so the ports are published on loopback only.
name: fermata

services:
  postgres:
    image: postgres:16
    restart: unless-stopped
    environment:
      POSTGRES_USER: temporal
      POSTGRES_PASSWORD: &password ${FERMATA_POSTGRES_PASSWORD:-temporal}
    volumes:
      - postgres-data:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, because the temporary server that initialises the volume answers on the socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, temporal]
      interval: 2s
      retries: 60

  # Runs at every `up`. Each step leaves alone what already exists.
  schema:
    image: &admin-tools temporalio/admin-tools:1.31.0
    depends_on:
      postgres:
        condition: service_healthy
    environment:
      SQL_PASSWORD: *password
    entrypoint: [/bin/sh, -euc]
    command:
      - |
        migrate() {
          tool="temporal-sql-tool --plugin postgres12 --ep postgres -p 5432 -u temporal --db $$1"
          $$tool create
          $$tool setup-schema -v 0.0
          $$tool update-schema -d "/etc/temporal/schema/postgresql/v12/$$2/versioned"
        }
        migrate temporal temporal
        migrate temporal_visibility visibility

  temporal:
    image: temporalio/server:1.31.0
    restart: unless-stopped
    depends_on:
      schema:
        condition: service_completed_successfully
    environment:
      DB: postgres12
      DB_PORT: 5432
      POSTGRES_SEEDS: postgres
      POSTGRES_USER: temporal
      POSTGRES_PWD: *password
      BIND_ON_IP: 0.0.0.0
      DYNAMIC_CONFIG_FILE_PATH: &dynamic-config-path /etc/temporal/fermata-dynamic-config.yaml
    configs:
      - source: dynamic-config
        target: *dynamic-config-path
    ports:
      - 127.0.0.1:${FERMATA_TEMPORAL_PORT:-7233}:7233
    healthcheck:
      test: [CMD, nc, -z, 127.0.0.1, "7233"]
      interval: 2s
      retries: 60

  # Retries, because the port opens before the server takes requests. An existing namespace keeps its settings.
  namespace:
    image: *admin-tools
    depends_on:
      temporal:
        condition: service_healthy
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    entrypoint: [/bin/sh, -euc]
    command:
      - |
        for attempt in $$(seq 60); do
          temporal operator namespace describe --namespace default && exit 0
          temporal operator namespace create --namespace default --retention 3650d || sleep 2
        done
        exit 1

  ui:
    image: temporalio/ui:2.49.1
    restart: unless-stopped
    depends_on:
      namespace:
        condition: service_completed_successfully
    environment:
      TEMPORAL_ADDRESS: temporal:7233
      TEMPORAL_NOTIFY_ON_NEW_VERSION: "false"
      # The UI is served over plain HTTP, where a browser may drop a secure cookie and so break signal and cancel.
      TEMPORAL_CSRF_COOKIE_INSECURE: "true"
    ports:
      - 127.0.0.1:${FERMATA_UI_PORT:-8233}:8080

configs:
  # The same values as DYNAMIC_CONFIG in worker/embedded-server/server-flags.ts, which gives the reasons.
  dynamic-config:
    content: |
      system.enableActivityEagerExecution: [{ value: true }]
      history.transferProcessorMaxPollRPS: [{ value: 2000 }]
      history.timerProcessorMaxPollRPS: [{ value: 200 }]
      matching.enableFairness: [{ value: true }]
      matching.numTaskqueueReadPartitions: [{ value: 1 }]
      matching.numTaskqueueWritePartitions: [{ value: 1 }]
      frontend.enableServerVersionCheck: [{ value: false }]

volumes:
  postgres-data:
