# A federation of two owners of handwritten digits. docs/deployment.md has the steps.
name: hashfed

x-confined: &confined
  user: "10001"
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-coordinator: &coordinator
  <<: *confined
  build: {context: .., dockerfile: docker/coordinator.Dockerfile}
  volumes: ["coordinator:/coordinator"]
  environment:
    PGPASSWORD: ${HASHFED_DATABASE_PASSWORD:-}

x-owner-image: &owner-image
  <<: *confined
  build:
    context: ..
    dockerfile: docker/owner.Dockerfile
    target: ${HASHFED_DEVICE:-cpu}
    args: {TORCH_INDEX: "${TORCH_INDEX:-}"}

x-owner: &owner
  <<: *owner-image
  command: [hashfed, owner, run, --dir, /owner, --invite-file, /run/secrets/invite]
  restart: on-failure:5
  depends_on: [coordinator]
  healthcheck:
    test: [CMD, hashfed, owner, ready, --dir, /owner]
    interval: 30s
    timeout: 20s
    start_period: 1h

services:
  init:
    <<: *coordinator
    profiles: [setup]
    command:
      - hashfed
      - coordinator
      - init
      - --dir=/coordinator
      - --name=digits
      - --classes=zero,one,two,three,four,five,six,seven,eight,nine
      - --host=${HASHFED_HOST:-coordinator}
      - --port=${HASHFED_PORT:-9443}
      - --broker-port=${HASHFED_BROKER_PORT:-9444}

  sample-data:
    <<: *owner-image
    profiles: [setup]
    command: [python, -m, hashfed_sim.demo.digits, /data]
    volumes: ["data:/data"]

  coordinator:
    <<: *coordinator
    command: [hashfed, coordinator, serve, --dir, /coordinator]
    restart: unless-stopped
    networks:
      default:
        aliases: ["${HASHFED_HOST:-coordinator}"]
    ports:
      - ${HASHFED_PORT:-9443}:${HASHFED_PORT:-9443}
      - ${HASHFED_BROKER_PORT:-9444}:${HASHFED_BROKER_PORT:-9444}
    healthcheck:
      test: [CMD, hashfed, coordinator, ready, --dir, /coordinator]
      interval: 30s
      timeout: 20s
      start_period: 2m

  postgres:
    <<: *confined
    profiles: [postgres]
    image: postgres:15-bookworm
    user: postgres
    tmpfs: [/tmp, "/var/run/postgresql:mode=1777"]
    restart: unless-stopped
    environment:
      POSTGRES_USER: hashfed
      POSTGRES_PASSWORD: ${HASHFED_DATABASE_PASSWORD:-}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=hashfed]
      interval: 5s
      start_period: 1m

  broker:
    <<: *coordinator
    profiles: [postgres]
    command:
      - hashfed
      - coordinator
      - broker
      - --dir=/coordinator
      - --host=${HASHFED_ADDED_HOST:-broker}
      - --port=${HASHFED_ADDED_PORT:-9445}
    restart: unless-stopped
    depends_on:
      postgres: {condition: service_healthy}
    networks:
      default:
        aliases: ["${HASHFED_ADDED_HOST:-broker}"]
    ports:
      - ${HASHFED_ADDED_PORT:-9445}:${HASHFED_ADDED_PORT:-9445}
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import socket; socket.create_connection(("127.0.0.1", ${HASHFED_ADDED_PORT:-9445}))
      interval: 30s
      start_period: 2m

  archive:
    <<: *owner
    volumes: ["archive:/owner", "./owners/archive.yaml:/owner/owner.yaml:ro", "data:/data:ro"]
    secrets: [{source: archive-invite, target: invite}]

  bank:
    <<: *owner
    volumes: ["bank:/owner", "./owners/bank.yaml:/owner/owner.yaml:ro", "data:/data:ro"]
    secrets: [{source: bank-invite, target: invite}]

volumes:
  coordinator:
  archive:
  bank:
  data:
  postgres:

secrets:
  archive-invite: {file: secrets/archive}
  bank-invite: {file: secrets/bank}
