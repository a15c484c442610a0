# Semel on one host. Run ./init first; see docs/deploy.md.
name: semel

x-hardened: &hardened
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]
  logging: {driver: local}

x-environment: &environment
  # Postgres and NATS are on a network that does not leave this host.
  SEMEL_DATABASE_URL: postgres://semel:${SEMEL_DATABASE_PASSWORD:?run ./init}@postgres:5432/semel?sslmode=disable
  SEMEL_NATS_URL: nats://semel:${NATS_PASSWORD:?run ./init}@nats:4222
  SEMEL_KEY: ${SEMEL_KEY:?run ./init}
  SEMEL_CONFIG: /etc/semel/semel.yaml
  SEMEL_DRAIN: 35s

x-semel: &semel
  <<: *hardened
  build: {context: ../.., dockerfile: deploy/Dockerfile}
  env_file: tools.env
  read_only: true
  cap_drop: [ALL]
  # Longer than the drain, or a stop would leave calls in doubt.
  stop_grace_period: 50s
  networks: [default, data]
  volumes:
    - ./semel.yaml:/etc/semel/semel.yaml:ro
    - semel:/var/lib/semel
  depends_on:
    postgres: {condition: service_healthy}
    nats: {condition: service_healthy}

services:
  api:
    <<: *semel
    environment:
      <<: *environment
      SEMEL_ROLES: api
      SEMEL_URL: http://127.0.0.1:8470 # for commands run in the container
      SEMEL_ADMIN_TOKEN: ${SEMEL_ADMIN_TOKEN:?run ./init}
    ports: ["127.0.0.1:8470:8470"]
    healthcheck: {test: [CMD, /usr/local/bin/semel, status], interval: 10s, start_period: 1m}

  relay:
    <<: *semel
    environment: {<<: *environment, SEMEL_ROLES: relay}

  dispatcher:
    <<: *semel
    environment: {<<: *environment, SEMEL_ROLES: dispatcher}

  reconciler:
    <<: *semel
    environment: {<<: *environment, SEMEL_ROLES: reconciler}

  postgres:
    <<: *hardened
    image: postgres:17
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run ./init}
      POSTGRES_INITDB_ARGS: --data-checksums
      SEMEL_DATABASE_PASSWORD: ${SEMEL_DATABASE_PASSWORD:?run ./init}
    shm_size: 256mb
    stop_grace_period: 1m
    networks: [data]
    volumes:
      - ./config/postgres.sql:/docker-entrypoint-initdb.d/semel.sql:ro
      - postgres:/var/lib/postgresql/data
    # Over TCP, which is closed until the first start has made the database.
    healthcheck: {test: [CMD, pg_isready, -h, 127.0.0.1, -U, postgres], interval: 5s, start_period: 1m}

  nats:
    <<: *hardened
    image: nats:2.15-alpine
    command: [--config, /etc/nats/semel.conf]
    environment:
      # NATS parses the value, and without quotes takes one that starts with a digit for a number.
      NATS_PASSWORD: '"${NATS_PASSWORD:?run ./init}"'
    networks: [data]
    volumes:
      - ./config/nats.conf:/etc/nats/semel.conf:ro
      - nats:/data
    healthcheck: {test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8222/healthz"], interval: 5s, start_period: 1m}

  prometheus:
    <<: *hardened
    image: prom/prometheus:v3.5.0
    cap_drop: [ALL]
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./config/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../helm/files/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - prometheus:/prometheus

  grafana:
    <<: *hardened
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?run ./init}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/semel.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    cap_drop: [ALL]
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./config/grafana-datasource.yaml:/etc/grafana/provisioning/datasources/semel.yaml:ro
      - ./config/grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/semel.yaml:ro
      - ../helm/files/dashboard.json:/etc/grafana/dashboards/semel.json:ro
      - grafana:/var/lib/grafana

networks:
  data: {internal: true}

volumes: {semel: {}, postgres: {}, nats: {}, prometheus: {}, grafana: {}}
