# yaml-language-server: $schema=schema.json
# One mailbox to one signed webhook, on one machine, with a private Redis.

sources:
  support:
    type: imap
    host: imap.example.org
    username: help@example.org
    password: ${IMAP_PASSWORD}

sinks:
  app:
    type: webhook
    url: https://app.example.org/hook
    secret: ${WEBHOOK_SECRET}
