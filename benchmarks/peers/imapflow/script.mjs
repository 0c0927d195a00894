// Forward mailboxes to webhooks with ImapFlow and mailparser. Stores nothing and signs nothing.

import { readFileSync } from "node:fs";
import http from "node:http";
import { createSecureContext } from "node:tls";
import { ImapFlow } from "imapflow";
import { simpleParser } from "mailparser";

const IN_FLIGHT = 16;
const ACCOUNTS_AT_ONCE = 16;
// Leave out the conversions that the event does not need.
const PARSER_OPTIONS = {
  skipHtmlToText: true,
  skipTextToHtml: true,
  skipTextLinks: true,
  skipImageLinks: true,
  checksumAlgo: "sha256",
};

const job = JSON.parse(readFileSync("job.json"));
const secureContext = createSecureContext({ ca: readFileSync(job.accounts[0].ca_file) });
const agent = new http.Agent({ keepAlive: true, maxSockets: IN_FLIGHT });

function post(url, body) {
  return new Promise((resolve, reject) => {
    const options = { method: "POST", agent, headers: { "Content-Type": "application/json" } };
    const request = http.request(url, options, (response) => {
      if (response.statusCode >= 300) {
        reject(new Error(`The webhook answered ${response.statusCode}.`));
      }
      response.on("end", resolve).resume();
    });
    request.on("error", reject).end(body);
  });
}

async function forward(message, mailbox) {
  const mail = await simpleParser(message.source, PARSER_OPTIONS);
  const data = {
    subject: mail.subject,
    from: mail.from?.value ?? [],
    to: mail.to?.value ?? [],
    cc: mail.cc?.value ?? [],
    bcc: mail.bcc?.value ?? [],
    reply_to: mail.replyTo?.value ?? [],
    sender: mail.headers.get("sender")?.value[0] ?? null,
    message_id: mail.messageId,
    in_reply_to: mail.inReplyTo ?? null,
    references: [mail.references ?? []].flat(),
    date: mail.date,
    text: mail.text,
    html: mail.html || null,
    attachments: mail.attachments.map((attachment) => ({
      filename: attachment.filename,
      content_type: attachment.contentType,
      size: attachment.size,
      sha256: attachment.checksum,
      content_id: attachment.cid ?? null,
      inline: attachment.contentDisposition === "inline",
    })),
    mailbox: mailbox.path,
    uid: message.uid,
    uid_validity: Number(mailbox.uidValidity),
    flags: [...message.flags],
    size: message.size,
  };
  const body = Buffer.from(JSON.stringify({ event_type: "imap.message_received", data }));
  await Promise.all(job.urls.map((url) => post(url, body)));
}

function inLanes(lanes, iterator, handle) {
  return Promise.all(
    Array.from({ length: lanes }, async () => {
      for await (const item of iterator) await handle(item);
    }),
  );
}

async function forwardInbox(account) {
  const client = new ImapFlow({
    host: account.host,
    port: account.port,
    secure: true,
    tls: { secureContext },
    auth: { user: account.username, pass: account.password },
    logger: false,
    disableCompression: true,
  });
  await client.connect();
  const mailbox = await client.mailboxOpen("INBOX", { readOnly: true });
  const messages = client.fetch("1:*", { uid: true, flags: true, size: true, source: true });
  await inLanes(IN_FLIGHT, messages, (message) => forward(message, mailbox));
  await client.logout();
}

await inLanes(ACCOUNTS_AT_ONCE, job.accounts.values(), forwardInbox);
agent.destroy();
