# docker compose up --build --wait, then http://127.0.0.1:8000
name: tilegate

x-tilegate: &tilegate
  build: .
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment:
    TILEGATE_DATABASE_URL: postgresql://tilegate:${POSTGRES_PASSWORD:-tilegate}@postgres:5432/tilegate
    TILEGATE_BROKER_URL: redis://redis:6379/0
    TILEGATE_BLOB_URL: file:///data/blobs
    TILEGATE_ALLOWED_HOST: api  # the name by which other containers reach it; separate more with spaces
  volumes:
    - blobs:/data
  depends_on:
    migrate: { condition: service_completed_successfully }
    redis: { condition: service_healthy }

services:
  api:
    <<: *tilegate
    # Inside its container it must listen beyond loopback. The port is published on loopback only.
    command: [tilegate, serve, --host, 0.0.0.0, --port, "8000", --allow-anonymous]
    ports:
      - 127.0.0.1:${TILEGATE_PORT:-8000}:8000
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/readyz', timeout=8)"]
      interval: 5s
      timeout: 10s
      start_period: 20s

  worker:
    <<: *tilegate
    command: [tilegate, worker]
    stop_grace_period: 30s  # it drains for 15
    deploy:
      replicas: 2

  migrate:
    <<: *tilegate
    command: [tilegate, migrate]
    restart: "no"
    depends_on:
      postgres: { condition: service_healthy }

  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: tilegate
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-tilegate}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP: the server that the image starts to initialise itself answers on the socket only.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, tilegate]
      interval: 2s
      retries: 30

  redis:
    image: redis:7
    restart: unless-stopped
    # It holds only wake-up messages, so it need keep nothing.
    command: [redis-server, --save, "", --appendonly, "no"]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 2s
      retries: 30

volumes:
  blobs:
  postgres:
