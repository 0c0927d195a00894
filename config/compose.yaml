# The config of docker-compose.yml. A variable added here also goes in that file's `environment`.

redis: redis://redis:6379/0
secret_key: ${POSTBELL_KEY}
server:
  host: 0.0.0.0 # inside its container; the port is published on the host's loopback only
  port: 8000
  token: ${POSTBELL_TOKEN}
flower:
  host: 0.0.0.0 # likewise
  port: 5555

sources:
  mail:
    type: imap
    host: ${IMAP_HOST}
    username: ${IMAP_USERNAME}
    password: ${IMAP_PASSWORD}

sinks:
  app:
    type: webhook
    url: ${WEBHOOK_URL}
    secret: ${WEBHOOK_SECRET}
