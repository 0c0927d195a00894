"""Every Redis key name. The Lua scripts get this table as `K`.

A name that ends in a colon is completed by what its comment starts with. Names from the config
always come last, so no two keys can collide.
"""

STORE = "postbell:store"  # hash: format, the encrypted data key, counters, limits, throughput
NODES = "postbell:nodes"  # hash: node -> its sources, sinks and limits
NODE_EXPIRY = "postbell:node-expiry"  # zset: node -> when it counts as gone
STOPPED_NODES = "postbell:stopped-nodes"  # set of those that stopped cleanly and are not gone yet
ROUTES = "postbell:routes"  # hash: sink -> Route
WATCHERS = "postbell:watchers"  # hash: watcher -> its capacity, and its config file's sources
WATCHER_LEASES = "postbell:watcher-leases"  # zset: watcher -> the end of its lease
RELOADS = "postbell:reloads:"  # node; set of the tickets of requests to read its config again
RELOAD_OUTCOMES = "postbell:reload-outcomes:"  # ticket; hash: node -> Outcome

ACCOUNTS = "postbell:accounts"  # hash: source that was added at run time -> its encrypted settings
ACCOUNT_PUSH = "postbell:account-push"  # hash: account -> Push
ACCOUNT_PATHS = "postbell:account-paths"  # hash: inbound URL -> account
SOURCE_CHANGES = "postbell:source-changes"  # stream of the names that changed last

# Sources and sinks are both jobs; their kind is "source" or "sink".
NAMES = "postbell:names:"  # kind; set, removed jobs included
SOURCE = "postbell:source:"  # source; hash: state, counters, a cursor per account
SINK = "postbell:sink:"  # sink; hash: state, counters, health
LEASE = "postbell:lease:"  # kind:name; the holder's token
DUE = "postbell:due:"  # kind; zset: name -> next turn, or the end of its lease
WAITING = "postbell:waiting:"  # Celery queue; zset: name -> when its wake-up was sent
PAUSED = "postbell:paused"  # hash: source -> the room that it waits for
PROGRESS = "postbell:progress"  # hash: source -> [done, total] of its backfill

KNOWN = "postbell:known:"  # period:source; set of event_id hashes
SNAPSHOTS = "postbell:snapshots:"  # account:source; hash
ACCEPTED = "postbell:accepted:"  # account:source; set of receipts that the source has yet to act on

# A source's home is the worker that has its connection (see lua/shared/2-homes.lua).
HOMES = "postbell:homes"  # zset: worker -> the end of its lease
PASSED = "postbell:passed:"  # worker; zset: source -> when its wake-up went to that worker's queue
MOVED = "postbell:moved:"  # worker; set of the sources that others have taken over from it

CROWDED_HOSTS = "postbell:crowded-hosts"  # hash: host that somebody waits for -> its limits
HOST_SLOTS = "postbell:host-slots:"  # hash of a host, a colon and one of these:
#   all, listen, slow; zset: connection -> the end of its lease. The last two are parts of the first
#   line:poll, line:slow; zset: source -> since when it waits
#   logins; zset: connection -> when it logged in
#   listener-waits; exists while a watcher waits for a kept connection to be closed

QUOTA = "postbell:quota:"  # hash of its key; zset of what was spent -> when

VAULT = "postbell:vault"  # hash: entry -> encrypted credentials
VAULT_USERS = "postbell:vault-users:"  # entry; set of the sources that use it
VAULT_ENTRIES = "postbell:vault-entries:"  # source; set of the entries that it uses
VAULT_LOCK = "postbell:vault-lock:"  # entry; the holder's token

EVENTS = "postbell:events"  # hash: id -> compressed event
LOG = "postbell:log"  # stream: id -> time, size, source, type
OWED = "postbell:owed"  # hash: id -> number of queues that hold it
HISTORY = "postbell:history"  # zset of the ids that no queue holds
RECEIPTS = "postbell:receipts"  # hash: receipt number -> deliveries still missing, and its owner
GROUPS = "postbell:groups"  # hash: coalescing group -> its rule
GROUPS_DUE = "postbell:groups-due"  # zset: group -> when it is released
MEMBERS = "postbell:members:"  # group; list of compressed events

# A sink's queue holds refs (see lua/shared/4-queues.lua), each in one of the next five keys.
READY = "postbell:ready:"  # sink; zset: the oldest ref of each entity -> rank
FOLLOWERS = "postbell:followers:"  # sink; hash: ref -> the next ref of its entity
SUSPECT = "postbell:suspect:"  # sink; zset: ref -> number of its failed attempt
RETRYING = "postbell:retrying:"  # sink; zset: ref -> time of its next attempt
DEAD = "postbell:dead:"  # sink; zset: ref -> id
TAILS = "postbell:tails:"  # sink; hash: entity -> its newest ref
FLOWS = "postbell:flows:"  # sink; hash: flow -> its highest rank
TYPES = "postbell:types:"  # sink; hash: event type -> how many are in its backlog
FAILURES = "postbell:failures:"  # sink; hash: ref -> Failure

BATCHES = "postbell:batches:"  # sink; hash: pulled batch -> its unconfirmed refs, as JSON
BATCH_TIMES = "postbell:batch-times:"  # sink; zset: batch -> its last use, or the end of its lease
