# yaml-language-server: $schema=schema.json
# Posts each PDF in one folder to a webhook, then moves its mail. See docs/invoice-intake.md.

sources:
  invoices:
    type: imap
    host: imap.example.org
    username: billing@example.org
    password: ${IMAP_PASSWORD}
    mailbox: Invoices
    get_attachments: true
    after_delivery: {move: Invoices/Done}

sinks:
  accounting:
    type: webhook
    url: https://app.example.org/invoices
    secret: ${WEBHOOK_SECRET}
    match: imap.attachment_received
    # Some senders give a PDF no name, and others no type.
    when: >-
      like(data.attachment_filename, '*.pdf')
      || data.attachments[0].content_type == 'application/pdf'
