// Signing in, asking the API, and what each table shows.

const REFRESH_MS = 3000;
const PATIENCE_MS = 15000;
const LONGEST_SHOWN_TEXT = 20000;

const main = document.querySelector("main");
const dialog = document.querySelector("dialog");
let overview = null;
let offset = 0;
let refreshes = 0;
let refreshTimer, noticeTimer;

class WrongToken extends Error {}

// The token goes in a header, which a browser adds to no other site's request, unlike a cookie.
async function ask(path, { method = "GET", body } = {}) {
  const token = sessionStorage.getItem("token");
  const reply = await fetch(path, {
    method,
    body: JSON.stringify(body),
    headers: {
      ...(token && { Authorization: `Bearer ${token}` }),
      ...(body && { "Content-Type": "application/json" }),
    },
    cache: "no-store",
    signal: AbortSignal.timeout(PATIENCE_MS),
  });
  if (reply.status === 401) throw new WrongToken("The token has changed; sign in again.");
  if (reply.ok) return reply.json();
  const { detail } = await reply.json().catch(() => ({}));
  throw new Error(typeof detail === "string" ? detail : `The server answered ${reply.status}.`);
}

function showTrouble(text) {
  setText(byId("trouble"), text);
  byId("trouble").hidden = !text;
}

function notify(text) {
  setText(byId("notice"), text);
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => setText(byId("notice"), ""), 6000);
}

async function act(path, done, body) {
  try {
    notify(done(await ask(path, { method: "POST", body })));
  } catch (error) {
    notify(error.message);
  }
  refresh();
}

const jobPath = (kind, name, verb) => `${kind}/${encodeURIComponent(name)}/${verb}`;

function pauseAction(kind, { name, state }) {
  const [label, done] = state === "paused" ? ["Resume", "Resumed"] : ["Pause", "Paused"];
  const run = () => act(jobPath(kind, name, label.toLowerCase()), () => `${done} ${name}.`);
  return { label, subject: name, run, disabled: state === "removed" };
}

const pollAction = ({ name, state }) => ({
  label: "Poll now",
  subject: name,
  run: () => act(jobPath("sources", name, "poll"), () => `Asked for a poll of ${name}.`),
  disabled: state === "removed" || state === "paused",
});

const retry = (choice) =>
  act("dead/retry", ({ queued }) => `Queued ${number(queued)} again.`, choice);

async function showEvent(id) {
  try {
    const [event] = (await ask(`events?before=${id + 1}&limit=1`)).events;
    if (event?.id !== id) throw new Error(`Event ${id} is no longer stored.`);
    const shorten = (_, value) =>
      typeof value === "string" && value.length > LONGEST_SHOWN_TEXT
        ? `${value.slice(0, LONGEST_SHOWN_TEXT)}… (${number(value.length)} characters)`
        : value;
    setText(byId("event-title"), `Event ${id}`);
    setText(byId("event"), JSON.stringify(event, shorten, 2));
    dialog.showModal();
  } catch (error) {
    notify(error.message);
  }
}

const viewAction = ({ id }) => ({ label: "View", subject: `event ${id}`, run: () => showEvent(id) });
const ago = (time) => (time ? `${duration(overview.time - Date.parse(time) / 1000)} ago` : "never");
const countColumn = (title, key) => textColumn(title, "count", (it) => number(it[key]));
const nameColumn = textColumn("Name", "name", (it) => it.name);
const lagColumn = textColumn("Lag", "count", (it) => duration(it.lag));
const errorColumn = textColumn("Last error", "prose", (it) => it.last_error);
const idColumn = textColumn("Event", "id", (it) => `#${it.id}`);
const summaryColumn = textColumn("Summary", "prose", (it) => it.summary);

const sourceTable = new Table("sources", (it) => it.name, [
  nameColumn,
  stateColumn,
  lagColumn,
  countColumn("Events", "events"),
  textColumn("Last success", "time", (it) => ago(it.last_success)),
  errorColumn,
  actionColumn((it) => [pollAction(it), pauseAction("sources", it)]),
]);
const sinkTable = new Table("sinks", (it) => it.name, [
  nameColumn,
  stateColumn,
  lagColumn,
  countColumn("Backlog", "backlog"),
  countColumn("Delivered", "delivered"),
  countColumn("Dead", "dead"),
  errorColumn,
  actionColumn((it) => [pauseAction("sinks", it)]),
]);
const deadTable = new Table("dead", (it) => `${it.id} ${it.sink}`, [
  idColumn,
  textColumn("Sink", "word", (it) => it.sink),
  stateColumn,
  summaryColumn,
  textColumn("Error", "prose", (it) => it.error),
  actionColumn((it) => [
    viewAction(it),
    { label: "Retry", subject: `event ${it.id}`, run: () => retry({ ids: [it.id], sink: it.sink }) },
  ]),
]);
const eventTable = new Table("events", (it) => it.id, [
  idColumn,
  textColumn("Stored", "time", (it) => ago(it.stored_at)),
  textColumn("Source", "word", (it) => it.source),
  textColumn("Type", "word", (it) => it.event_type),
  summaryColumn,
  actionColumn((it) => [viewAction(it)]),
]);

const sum = (values) => values.reduce((total, value) => total + value, 0);

function showFigures({ sources, sinks, store }, dead) {
  const { failing = 0, needs_login = 0 } = sources.states;
  const broken = failing + needs_login;
  const oldest = Math.max(0, ...sinks.map((it) => it.lag));
  const figures = [
    ["Sources", number(sum(Object.values(sources.states))), `${number(broken)} failing`, broken],
    ["Poll lag", duration(sources.lag), "longest wait for a due poll", sources.lag > 20],
    ["Backlog", number(sum(sinks.map((it) => it.backlog))), `oldest ${duration(oldest)}`, false],
    ["Dead letters", number(dead), dead ? "waiting for you" : "nothing to do", dead],
    ["Stored", byteSize(store.stored_bytes), `of ${byteSize(store.max_backlog)}`, store.warning],
  ];
  byId("figures").replaceChildren(...figures.map(([title, value, note, isBad]) =>
    element(
      "div", { className: "card" },
      element("dt", {}, title),
      element("dd", { className: "figure" }, value),
      element("dd", { className: isBad ? "bad" : "quiet" }, note),
    )));
}

function showSources({ rows, matching, page_size }) {
  const isFiltered = byId("search").value || byId("state").value;
  sourceTable.show(rows, isFiltered ? "No source matches." : "There are no sources yet.");
  const last = offset + rows.length;
  byId("pages").hidden = matching <= page_size;
  setText(byId("range"), `${number(offset + 1)}–${number(last)} of ${number(matching)}`);
  byId("previous").disabled = offset === 0;
  byId("next").disabled = last >= matching;
}

function showSinks(sinks) {
  const words = byId("search").value.toLowerCase().split(/\s+/);
  const matches = (it) => words.every((word) =>
    `${it.name} ${it.state} ${it.last_error ?? ""}`.toLowerCase().includes(word));
  sinkTable.show(sinks.filter(matches), sinks.length ? "No sink matches." : "There are no sinks.");
}

function showOverview() {
  const dead = sum(overview.sinks.map((it) => it.dead));
  main.hidden = byId("sign-out").hidden = false;
  byId("sign-in").hidden = true;
  showTrouble(overview.running ? overview.store.warning ?? "" : "Postbell is not running.");
  showFigures(overview, dead);
  drawPlot(byId("plot"), overview.throughput);
  showSources(overview.sources);
  showSinks(overview.sinks);
  deadTable.show(overview.dead, "There are no dead letters.");
  byId("retry-all").hidden = !dead;
  setText(byId("dead-range"), dead > overview.dead.length ? `The newest of ${number(dead)}` : "");
  eventTable.show(overview.events, "No events are stored.");
  setText(byId("updated"), `Updated ${new Date().toLocaleTimeString()}`);
}

function showSignIn() {
  showTrouble(sessionStorage.getItem("token") ? "That is not the server's token." : "");
  sessionStorage.removeItem("token");
  main.hidden = byId("sign-out").hidden = true;
  byId("sign-in").hidden = false;
  byId("token").focus();
}

async function refresh() {
  const mine = ++refreshes;
  clearTimeout(refreshTimer);
  const { value: search } = byId("search");
  const query = new URLSearchParams({ search, state: byId("state").value, offset });
  const reply = await ask(`overview?${query}`).catch((error) => error);
  if (mine !== refreshes) return; // A later request has overtaken this one.
  if (reply instanceof WrongToken) return showSignIn();
  refreshTimer = setTimeout(() => document.hidden || refresh(), REFRESH_MS);
  if (reply instanceof Error) return showTrouble(`This page is out of date. ${reply.message}`);
  overview = reply;
  offset = reply.sources.offset;
  showOverview();
}

function goTo(newOffset, delayMs = 0) {
  offset = Math.max(newOffset, 0);
  refreshes++;
  clearTimeout(refreshTimer);
  refreshTimer = setTimeout(refresh, delayMs);
}

byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  // A header takes no other characters, and a token has none.
  sessionStorage.setItem("token", byId("token").value.trim().replace(/[^ -~]/g, "?"));
  byId("token").value = "";
  refresh();
};
byId("sign-out").onclick = () => {
  sessionStorage.removeItem("token");
  location.reload();
};
byId("search").oninput = () => goTo(0, 150);
byId("state").onchange = () => goTo(0);
byId("previous").onclick = () => goTo(offset - overview.sources.page_size);
byId("next").onclick = () => goTo(offset + overview.sources.page_size);
byId("retry-all").onclick = () => retry({ all: true });
byId("close").onclick = () => dialog.close();
addEventListener("resize", () => overview && drawPlot(byId("plot"), overview.throughput));
document.addEventListener("visibilitychange", () => document.hidden || refresh());
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input")) return;
  event.preventDefault();
  byId("search").focus();
});
refresh();
