# One golemd on PostgreSQL. Put the four variables that are required below in deploy/.env, then:
#   docker compose -f deploy/compose.yaml up --build
# Make the password and the tokens with `openssl rand -hex 32`.
name: golemd

services:
  golemd:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    image: golemd
    environment:
      ANTHROPIC_API_KEY: ${ANTHROPIC_API_KEY:?put it in deploy/.env}
      ANTHROPIC_BASE_URL: ${ANTHROPIC_BASE_URL:-}
      GOLEMD_TOKEN: ${GOLEMD_TOKEN:?put it in deploy/.env}
      GOLEMD_OPERATOR_TOKEN: ${GOLEMD_OPERATOR_TOKEN:?put it in deploy/.env}
      # Apart from the URL, the password needs no escaping.
      DATABASE_URL: postgresql://golemd@postgres/golemd?sslmode=disable
      PGPASSWORD: ${POSTGRES_PASSWORD:?put it in deploy/.env}
    volumes:
      - ./golem.yaml:/assistant/golem.yaml:ro
    ports:
      - 127.0.0.1:50051:50051
      - 127.0.0.1:9464:9464
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    init: true
    restart: unless-stopped
    stop_grace_period: 40s
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - |
          from golemd import BlockingClient
          with BlockingClient("127.0.0.1:50052", retry_for=0) as client:
              raise SystemExit(not client.run(client.aio.is_serving()))
      interval: 15s
      timeout: 10s
    depends_on:
      postgres:
        condition: service_healthy

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: golemd
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?put it in deploy/.env}
    volumes:
      - journal:/var/lib/postgresql/data
    restart: unless-stopped
    healthcheck:
      # Over TCP, since the first start briefly runs a server that has only a socket.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, golemd]
      interval: 2s
      retries: 30

volumes:
  journal:
