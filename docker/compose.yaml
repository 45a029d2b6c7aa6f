# PostgreSQL with the demo's made-up shop, and the proxy in front of it. See docs/deployment.md.
name: dpproxy

services:
  postgres:
    image: postgres:15-bookworm
    shm_size: 256mb
    environment:
      POSTGRES_DB: shop
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for the superuser of PostgreSQL}
      PROXY_DB_PASSWORD: ${PROXY_DB_PASSWORD:?choose a password for the proxy to reach PostgreSQL with}
    volumes:
      - data:/var/lib/postgresql/data
      - ../dpproxy/demo/shop.sql:/docker-entrypoint-initdb.d/1-shop.sql:ro
      - ./access.sql:/docker-entrypoint-initdb.d/2-access.sql:ro
    healthcheck:
      # Over TCP, which the image opens only once the sample data is loaded.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=postgres]
      interval: 2s
      start_period: 2m

  proxy:
    build:
      context: ..
      dockerfile: docker/Dockerfile
    init: true
    stop_grace_period: 30s
    cap_drop: [ALL]
    depends_on:
      postgres:
        condition: service_healthy
    environment:
      DPPROXY_UPSTREAM: postgresql://dpproxy@postgres/shop
      DPPROXY_LEDGER: postgresql://dpproxy@postgres/ledger
      PGPASSWORD: ${PROXY_DB_PASSWORD:-}
      ANALYST_PASSWORD: ${ANALYST_PASSWORD:?choose a password for the role analyst}
      ANALYST_BUDGET: --epsilon 10 --delta 1e-5 --daily-epsilon 2 --daily-delta 1e-6
    volumes:
      - ../dpproxy/demo/policy.toml:/etc/dpproxy/dpproxy.toml:ro
    ports:
      - 127.0.0.1:6543:6543

volumes:
  data:
