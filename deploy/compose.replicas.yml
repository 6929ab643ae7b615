# docker compose -f docker-compose.yml -f deploy/compose.replicas.yml up
services:
  letterpress:
    ports: !reset []
    deploy:
      replicas: ${REPLICAS:-2}
      resources:
        limits: { cpus: "${CPUS_PER_REPLICA:-1}" }

  nginx:
    image: nginx:1.28-alpine
    ports: ["127.0.0.1:${LETTERPRESS_PORT:-8000}:8000"]
    volumes:
      - ./deploy/nginx:/etc/nginx/conf.d:ro
    depends_on:
      letterpress: { condition: service_healthy, restart: true }
    restart: unless-stopped
