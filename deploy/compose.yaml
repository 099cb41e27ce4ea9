# Semel with its own PostgreSQL and Redis. docs/deployment.md says how to write the .env file that this reads.
name: semel

services:
  semel:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    environment:
      SEMEL_DATABASE_URL: postgres://semel:${POSTGRES_PASSWORD:?set it in deploy/.env}@postgres/semel?sslmode=disable
      SEMEL_REDIS_URL: redis://redis:6379
      SEMEL_ENCRYPTION_KEYS: ${SEMEL_ENCRYPTION_KEYS:?set it in deploy/.env}
      SEMEL_PUBLIC_URL: ${SEMEL_PUBLIC_URL:-http://127.0.0.1:8080}
    ports: ["127.0.0.1:8080:8080"]
    depends_on:
      postgres: { condition: service_healthy }
      redis: { condition: service_started }
    init: true
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 2m # A drain waits for processor calls in flight.
    restart: unless-stopped

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: semel
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in deploy/.env}
      POSTGRES_INITDB_ARGS: --data-checksums --locale=C --encoding=UTF8 --wal-segsize=4
    command: >-
      postgres -c shared_buffers=1GB -c wal_buffers=64MB -c max_wal_size=8GB -c checkpoint_timeout=15min
      -c wal_level=logical -c max_slot_wal_keep_size=8GB -c random_page_cost=1.1 -c jit=off
      -c autovacuum_naptime=10s -c autovacuum_vacuum_scale_factor=0.05 -c autovacuum_vacuum_cost_limit=1000
    shm_size: 1g
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, because the image's first start runs a temporary server on the socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, semel]
      interval: 2s
      retries: 60
    stop_grace_period: 2m
    restart: unless-stopped

  redis:
    image: redis:7
    # A cache: nothing is saved, and whatever is evicted is read from PostgreSQL.
    command: [redis-server, --save, "", --maxmemory, 256mb, --maxmemory-policy, allkeys-lru]
    restart: unless-stopped

volumes:
  postgres:
