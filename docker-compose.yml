# docker compose up --scale worker=4
x-graphmill: &graphmill
  build: .
  init: true
  restart: unless-stopped
  # Longer than GRAPHMILL_DRAIN_S, so that running jobs can finish.
  stop_grace_period: 75s
  depends_on:
    database:
      condition: service_healthy
  volumes:
    - scratch:/data
    - blobs:/blobs

x-store: &store
  GRAPHMILL_DATABASE_URL: postgresql://graphmill@database/graphmill
  PGPASSWORD: ${POSTGRES_PASSWORD:-graphmill}
  GRAPHMILL_BLOB_URL: /blobs

services:
  api:
    <<: *graphmill
    command: [serve, --workers, "0"]
    environment:
      <<: *store
      # The port is published on this machine only. Make a token before publishing it further.
      GRAPHMILL_ALLOW_ANONYMOUS: "true"
      GRAPHMILL_ALLOWED_HOSTS: localhost
    ports:
      - 127.0.0.1:8000:8000
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://localhost:8000/readyz')"]
      interval: 10s

  worker:
    <<: *graphmill
    command: [worker, --slots, "2"]
    environment: *store

  # A second kind of worker: docker compose --profile lab up
  lab-worker:
    <<: *graphmill
    profiles: [lab]
    build:
      context: .
      args:
        EXTRAS: openvino
    command: [worker, --slots, "1", --tag, lab]
    environment: *store

  database:
    image: postgres:17
    restart: unless-stopped
    command: [postgres, -c, max_connections=300]
    environment:
      POSTGRES_USER: graphmill
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-graphmill}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, localhost, --username, graphmill]
      interval: 2s
      retries: 30

volumes:
  database:
  blobs:
  scratch:
