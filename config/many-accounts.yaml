# yaml-language-server: $schema=schema.json
# Accounts that share their settings, on a Redis that several machines can use.

redis: ${REDIS_URL}
secret_key: ${POSTBELL_KEY}
server:
  token: ${POSTBELL_TOKEN}
flower:

x-account: &account
  type: imap
  host: imap.example.org
  freq: 30s
  start_from_beginning: false

sources:
  sales:
    <<: *account
    username: sales@example.org
    password: ${SALES_PASSWORD}
  invoices:
    <<: *account
    username: invoices@example.org
    password: ${INVOICES_PASSWORD}
    get_attachments: true

sinks:
  crm:
    type: webhook
    url: https://crm.example.org/mail
    secret: ${WEBHOOK_SECRET}
    match: imap.message_received
  archive:
    type: webhook
    url: https://archive.example.org/files
    headers:
      Authorization: Bearer ${ARCHIVE_TOKEN}
    match: imap.attachment_received
