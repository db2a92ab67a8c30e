# A whole cluster on one machine: see docs/compose.md.
name: upkeep

x-server: &server
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: json-file
    options: { max-size: 10m, max-file: "3" }

# Only `init` builds it. Several services that build one tag would race.
x-image: &image
  image: ${UPKEEP_IMAGE:-upkeep:local}
  pull_policy: never
  init: true

x-check: &check
  interval: 5s
  timeout: 5s
  start_period: 2m

x-after-init: &after-init
  init: { condition: service_completed_successfully }

x-control-plane: &control-plane
  <<: [*server, *image]
  user: "10001:10001"
  cap_drop: [ALL]
  networks: [default, database]
  depends_on:
    <<: *after-init
    nats: { condition: service_healthy }
    postgres: { condition: service_healthy }

services:
  init:
    <<: *image
    build:
      context: .
      # The Dockerfile has the defaults.
      args:
        - RUST_IMAGE
        - NODE_IMAGE
        - PYTHON_IMAGE
        - CARGO_PROFILE
    entrypoint: [sh, -c, hand-out-secrets && hand-out-config]
    network_mode: none
    volumes:
      - secrets:/var/lib/upkeep/secrets
      - postgres-secrets:/etc/upkeep/postgres
      - nats-secrets:/etc/upkeep/nats
      - health-manager-secrets:/etc/upkeep/health-manager
      - cloud-controller-secrets:/etc/upkeep/cloud-controller
      - dea-agent-secrets:/etc/upkeep/dea-agent
      - router-secrets:/etc/upkeep/router
      - prometheus-secrets:/etc/upkeep/prometheus
      - grafana-secrets:/etc/upkeep/grafana
      - operator-secrets:/etc/upkeep/operator
      - ./deploy:/deploy:ro,z
      - prometheus-config:/etc/prometheus
      - grafana-provisioning:/etc/grafana/provisioning
      - grafana-dashboards:/etc/grafana/dashboards

  postgres:
    <<: *server
    image: ${POSTGRES_IMAGE:-postgres:17.6-bookworm}
    depends_on: *after-init
    networks: [database]
    environment:
      POSTGRES_USER: upkeep
      POSTGRES_PASSWORD_FILE: /etc/upkeep/postgres/password
    volumes:
      - postgres-secrets:/etc/upkeep/postgres:ro
      - postgres:/var/lib/postgresql/data
    healthcheck:
      <<: *check
      # Over TCP, which the image's temporary first server does not listen on.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=upkeep]

  nats:
    <<: *server
    image: ${NATS_IMAGE:-nats:2.11.8-alpine}
    command: [nats-server, --config, /etc/upkeep/nats/nats.conf]
    user: "10001:10001"
    cap_drop: [ALL]
    depends_on: *after-init
    ports: ["127.0.0.1:${NATS_PORT:-4222}:4222"]
    volumes: ["nats-secrets:/etc/upkeep/nats:ro"]
    healthcheck:
      <<: *check
      test: [CMD, wget, -Y, "off", -q, -O, /dev/null, "http://127.0.0.1:8222/healthz"]

  health-manager:
    <<: *control-plane
    command: [health-manager, --config, /etc/upkeep/health-manager/config.toml]
    deploy: { replicas: 2 }
    volumes: ["health-manager-secrets:/etc/upkeep/health-manager:ro"]
    healthcheck:
      <<: *check
      test: [CMD, is-healthy, "9023"]

  cloud-controller:
    <<: *control-plane
    command: [cloud-controller, --config, /etc/upkeep/cloud-controller/config.toml]
    # With no value, each is passed on only if it is set.
    environment: [UPKEEP_WEBHOOK_URL, UPKEEP_WEBHOOK_SECRET]
    ports: ["127.0.0.1:${API_PORT:-9022}:9022"]
    volumes:
      - cloud-controller-secrets:/etc/upkeep/cloud-controller:ro
      - packages:/var/lib/upkeep/packages
    healthcheck:
      <<: *check
      test: [CMD, is-healthy, "9024"]

  router:
    <<: [*server, *image]
    command: [router, --config, /etc/upkeep/router/config.toml]
    user: "10001:10001"
    cap_drop: [ALL]
    # Not the config's port 80, which some engines keep for root.
    environment: { UPKEEP_LISTEN: "0.0.0.0:8080" }
    depends_on:
      <<: *after-init
      nats: { condition: service_healthy }
    ports: ["127.0.0.1:${ROUTER_PORT:-8080}:8080"]
    volumes: ["router-secrets:/etc/upkeep/router:ro"]
    healthcheck:
      <<: *check
      test: [CMD, is-healthy, "9027"]

  # Root, so that apps run as another user and cannot read its secrets. Its data is in the container
  # and in no volume, which is what gives each replica an id of its own.
  dea-agent:
    <<: [*server, *image]
    command: [dea-agent, --config, /etc/upkeep/dea-agent/config.toml]
    deploy: { replicas: "${AGENTS:-3}" }
    # They share one machine, so none may offer all of its memory.
    environment: { UPKEEP_MAX_MEMORY: "${AGENT_MEMORY:-2G}" }
    cap_drop: [NET_RAW, MKNOD]
    # To find the processes of an app whose supervisor was killed. Apps get no capabilities.
    cap_add: [SYS_PTRACE]
    # So that agents stop first, and say goodbye to a live manager. Otherwise the next `up` would
    # count them as lost, and might wait a minute for them.
    depends_on:
      <<: *after-init
      health-manager: { condition: service_started }
      cloud-controller: { condition: service_started }
      router: { condition: service_started }
    # Apps get 10 s by default.
    stop_grace_period: 60s
    volumes: ["dea-agent-secrets:/etc/upkeep/dea-agent:ro"]
    healthcheck:
      <<: *check
      test: [CMD, is-healthy, "9025"]

  prometheus:
    <<: *server
    image: ${PROMETHEUS_IMAGE:-prom/prometheus:v3.5.0}
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.config.file=/etc/upkeep/prometheus/web.yml
    cap_drop: [ALL]
    depends_on: *after-init
    networks: [default, dashboards]
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    volumes:
      - prometheus-config:/etc/prometheus:ro
      - prometheus-secrets:/etc/upkeep/prometheus:ro
      - prometheus:/prometheus
    healthcheck:
      <<: *check
      # With no login, which the host's `ps` would show. A refusal proves that it listens.
      test: wget -Y off -O /dev/null http://127.0.0.1:9090/-/ready 2>&1 | grep -q ' 401 '

  grafana:
    <<: *server
    image: ${GRAFANA_IMAGE:-grafana/grafana:12.2.0}
    cap_drop: [ALL]
    depends_on: *after-init
    networks: [dashboards]
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /etc/upkeep/grafana/password
      # For the data source. The image reads any GF_*__FILE into a variable.
      GF_PROMETHEUS_PASSWORD__FILE: /etc/upkeep/grafana/prometheus.password
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/cluster.json
      # It contacts nothing but Prometheus.
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PLUGIN_ADMIN_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
      GF_SECURITY_DISABLE_GRAVATAR: "true"
      GF_SNAPSHOTS_EXTERNAL_ENABLED: "false"
    volumes:
      - grafana-provisioning:/etc/grafana/provisioning:ro
      - grafana-dashboards:/etc/grafana/dashboards:ro
      - grafana-secrets:/etc/upkeep/grafana:ro
      - grafana:/var/lib/grafana
    healthcheck:
      <<: *check
      test: [CMD, wget, -Y, "off", -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]

  sample:
    <<: *image
    entrypoint: [as-operator, push-sample]
    depends_on:
      health-manager: { condition: service_healthy }
      cloud-controller: { condition: service_healthy }
      dea-agent: { condition: service_healthy }
    volumes:
      - operator-secrets:/etc/upkeep/operator:ro
      - sample:/var/lib/upkeep/sample
    healthcheck:
      <<: *check
      test: [CMD, test, -e, /var/lib/upkeep/sample/pushed]

  # The rest are for `docker compose run --rm`. They depend on nothing, so that they start nothing.
  cli:
    <<: *image
    profiles: [tools]
    entrypoint: [as-operator, upkeep]
    working_dir: /here
    volumes:
      - operator-secrets:/etc/upkeep/operator:ro
      - { type: bind, source: "${PWD:-.}", target: /here, read_only: true }

  info:
    <<: *image
    profiles: [tools]
    entrypoint: [as-operator, print-logins]
    network_mode: none
    environment:
      ROUTER_PORT: ${ROUTER_PORT:-8080}
      API_PORT: ${API_PORT:-9022}
      NATS_PORT: ${NATS_PORT:-4222}
      PROMETHEUS_PORT: ${PROMETHEUS_PORT:-9090}
      GRAFANA_PORT: ${GRAFANA_PORT:-3000}
    volumes: ["operator-secrets:/etc/upkeep/operator:ro"]

  nats-box:
    image: ${NATS_BOX_IMAGE:-natsio/nats-box:0.18.0}
    profiles: [tools]
    entrypoint: [sh, /as-operator]
    init: true
    volumes:
      - ./deploy/compose/bin/as-operator:/as-operator:ro,z
      - operator-secrets:/etc/upkeep/operator:ro

# Apps are on `default`, and so have no way to Postgres or Grafana.
networks:
  database: { internal: true }
  dashboards:

volumes:
  postgres:
  packages:
  prometheus:
  grafana:
  sample:
  prometheus-config:
  grafana-provisioning:
  grafana-dashboards:
  secrets:
  postgres-secrets:
  nats-secrets:
  health-manager-secrets:
  cloud-controller-secrets:
  dea-agent-secrets:
  router-secrets:
  prometheus-secrets:
  grafana-secrets:
  operator-secrets:
