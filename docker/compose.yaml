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

secrets:
  archive-invite: {file: secrets/archive}
  bank-invite: {file: secrets/bank}
