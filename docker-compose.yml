# Postbell as a fleet. See docs/docker.md.

x-postbell: &postbell
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  ulimits:
    nofile: 65536 # One for each IMAP connection.
  depends_on:
    redis:
      condition: service_healthy
  volumes:
    - ./config/compose.yaml:/app/config.yaml:ro
  # The variables that config/compose.yaml uses, taken from the shell or from .env.
  environment:
    - IMAP_HOST
    - IMAP_USERNAME
    - IMAP_PASSWORD
    - WEBHOOK_URL
    - WEBHOOK_SECRET
    - POSTBELL_KEY
    - POSTBELL_TOKEN
  healthcheck: &health
    # Passes while this container's processes keep reporting to Redis.
    test: [CMD, python, -m, postbell.workers.health]
    interval: 30s
    timeout: 20s
    start_period: 30s

services:
  redis:
    image: redis:7
    command:
      [redis-server, --appendonly, "yes", --appendfsync, always, --maxmemory-policy, noeviction]
    restart: unless-stopped
    volumes:
      - redis:/data
    healthcheck:
      # Redis answers LOADING, not PONG, until it has read its file.
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 2s
      retries: 150

  beat:
    <<: *postbell
    command: [beat]

  worker:
    <<: *postbell
    command: [worker]

  watch:
    <<: *postbell
    command: [watch]

  api:
    <<: *postbell
    command: [api]
    ports:
      - "127.0.0.1:8000:8000"
    healthcheck:
      <<: *health
      # Fails when polling has stalled, whichever service is to blame.
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/ready')"]

  flower:
    <<: *postbell
    command: [flower]
    ports:
      - "127.0.0.1:5555:5555"
    healthcheck:
      <<: *health
      test:
        [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:5555/healthcheck')"]

volumes:
  redis:
