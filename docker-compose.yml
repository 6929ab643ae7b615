# docker compose up                      the service on :8000 and Prometheus on :9090
# docker compose --profile grafana up    and Grafana on :3000
# Your own models go in models/: LETTERPRESS_MODEL=models serves its folders, and models/mine.py runs that file.
# Settings come from .env. Ports are published on loopback only.
name: letterpress

services:
  letterpress:
    build: .
    image: letterpress:local
    pull_policy: build
    ports: ["127.0.0.1:${LETTERPRESS_PORT:-8000}:8000"]
    env_file:
      - { path: .env, required: false }
    environment:
      LETTERPRESS_HOST: 0.0.0.0
      LETTERPRESS_PORT: 8000
      LETTERPRESS_CACHE_DIR: /cache/kernel
      # These two also pass through from the shell.
      LETTERPRESS_MODEL: ${LETTERPRESS_MODEL:-}
      LETTERPRESS_API_KEY: ${LETTERPRESS_API_KEY:-}
    volumes:
      - cache:/cache
      - ./models:/home/letterpress/models:ro
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 15s
    # Docker can take `kill -s HUP` for a stop by hand. With these two, a crash or a reboot still restarts the service.
    stop_signal: SIGTERM
    restart: always
    logging: { driver: local } # which rotates
    depends_on:
      check-api-key: { condition: service_completed_successfully }

  # Compose takes $name in .env for a variable, and would start the service with a shorter key, or with none.
  check-api-key:
    image: busybox:1.37
    volumes: [".:/project:ro"] # the folder, because .env may not exist
    working_dir: /project
    network_mode: none
    read_only: true
    command:
      - sh
      - -c
      - |
        if grep -Eqs "^[^#]*LETTERPRESS_API_KEY *= *([^' ]([^ ]| +[^ #])*)?[$$][A-Za-z_$$]" .env; then
          echo "LETTERPRESS_API_KEY in .env has a dollar sign, which Compose would cut out; put the key in single quotes" >&2
          exit 1
        fi

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    profiles: [grafana]
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/letterpress.json
    volumes:
      - ./deploy/grafana/datasource.yml:/etc/grafana/provisioning/datasources/letterpress.yml:ro
      - ./deploy/grafana/provider.yml:/etc/grafana/provisioning/dashboards/letterpress.yml:ro
      - ./deploy/grafana/dashboard.json:/etc/grafana/dashboards/letterpress.json:ro
    restart: unless-stopped

volumes:
  cache:
  prometheus:
