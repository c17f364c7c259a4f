# One Ray node with Prometheus and Grafana. docs/clusters.md has the commands.
name: reasonray

services:
  ray:
    image: reasonray:cpu
    build: {context: .., dockerfile: docker/Dockerfile, target: cpu}
    init: true
    shm_size: 4gb
    environment:
      RAY_AUTH_MODE: token
      RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?set it to the output of ray get-auth-token --generate}
    command:
      - bash
      - -c
      # Without the first file, Ray's dashboard asks cloud metadata addresses where it runs.
      - >-
        echo 'provider: {type: local}' > ~/ray_bootstrap_config.yaml &&
        exec ray start --head --block --dashboard-host=0.0.0.0 --metrics-export-port=8080
    ports: ["127.0.0.1:8265:8265"]
    volumes:
      - runs:/home/ray/runs
      - cache:/home/ray/.cache
    healthcheck:
      test: [CMD, ray, health-check]
      interval: 30s
      timeout: 20s
      start_period: 60s

  prometheus:
    image: prom/prometheus:v3.7.3
    ports: ["127.0.0.1:9090:9090"]
    secrets: [ray-token]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - metrics:/prometheus

  grafana:
    image: grafana/grafana:12.3.1
    environment:
      # Read-only, and nobody can log in: the default password opens nothing.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/reasonray.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/datasources.yml:/etc/grafana/provisioning/datasources/reasonray.yml:ro
      - ./grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/reasonray.yml:ro
      - ./grafana/reasonray.json:/etc/grafana/dashboards/reasonray.json:ro
    depends_on: [prometheus]

secrets:
  ray-token: {environment: RAY_AUTH_TOKEN}

volumes:
  runs:
  cache:
  metrics:
