-- Note that a node lives, and make the jobs and routes those of all living nodes together.
-- The node that started last wins where two configure one name, and counts even while it is
-- down: an older config that outlives it must not remove its new sinks.
-- Args: node, node_ms, manifest (absent in a heartbeat), starting, replaces (nodes known to be dead),
--   trial (only check whether it could start).
-- Result: `unknown` if a heartbeat needs the manifest; `taken` if an account has a name or URL
--   of a starting node's, which changes nothing; else `missed`, for each sink that is new or back,
--   the [first, last] ids stored without it.

local expiry = tonumber(call('ZSCORE', K.NODE_EXPIRY, args.node))
if not expiry and not args.manifest then return {unknown = true} end
if args.starting then
  local manifest = cjson.decode(args.manifest)
  for name in pairs(manifest.source) do
    if call('HEXISTS', K.ACCOUNTS, name) == 1 then return {taken = {name, ''}} end
  end
  for _, path in ipairs(manifest.paths) do
    local owner = call('HGET', K.ACCOUNT_PATHS, path)
    if owner then return {taken = {owner, path}} end
  end
  if args.trial then return {missed = {}} end
end
if expiry and expiry < now and not args.starting then
  -- Redis itself may have been away, so the others get time to report too.
  for _, node in ipairs(call('ZRANGE', K.NODE_EXPIRY, 0, -1)) do
    call('ZADD', K.NODE_EXPIRY, now + args.node_ms, node)
  end
end
call('ZADD', K.NODE_EXPIRY, now + args.node_ms, args.node)
for _, node in ipairs(args.replaces or {}) do call('ZADD', K.NODE_EXPIRY, 'XX', 0, node) end
if args.starting then call('SREM', K.STOPPED_NODES, args.node) end
if args.manifest then call('HSET', K.NODES, args.node, args.manifest) end
if args.starting then call('HSET', K.STORE, 'newest_node', args.node) end
local newest, gone = call('HGET', K.STORE, 'newest_node'), {}
for _, node in ipairs(call('ZRANGE', K.NODE_EXPIRY, '-inf', now, 'BYSCORE')) do
  if node ~= newest then append(gone, node) end
end
if #gone == 0 and not args.manifest then return end
call_many('ZREM', K.NODE_EXPIRY, gone)
call_many('SREM', K.STOPPED_NODES, gone)
call_many('HDEL', K.NODES, gone)

local manifests = {}
for i, text in ipairs(call('HVALS', K.NODES)) do manifests[i] = cjson.decode(text) end
table.sort(manifests, function(a, b) return a.started < b.started end)
local wanted = {source = {}, sink = {}}
for _, manifest in ipairs(manifests) do
  for kind, jobs in pairs(wanted) do
    for name, job in pairs(manifest[kind]) do jobs[name] = job end
  end
end
set_fields(K.STORE, manifests[#manifests].limits)

local last_id, missed = number_at(K.STORE, 'last_id'), {}
for kind, jobs in pairs(wanted) do
  for _, name in ipairs(call('SMEMBERS', K.NAMES .. kind)) do
    local is_account = kind == 'source' and call('HEXISTS', K.ACCOUNTS, name) == 1
    -- A node that comes back from a long silence may find that an account took a name meanwhile.
    if is_account then jobs[name] = nil elseif not jobs[name] then retire(kind, name) end
  end
end

-- In a queue that clients pulled, all refs are ready. Workers need each entity's in a chain.
local function chain_queue(sink)
  for _, ref in ipairs(call('HVALS', K.FOLLOWERS .. sink)) do make_ready(sink, ref) end
  restore_set_aside(sink)
  call('UNLINK', K.FOLLOWERS .. sink, K.TAILS .. sink)
  local tails, new_tails, followers, chained = {}, {}, {}, {}
  for _, ref in ipairs(call('ZRANGE', K.READY .. sink, 0, -1)) do
    local entity = parse_ref(ref).entity
    if tails[entity] then
      append(followers, tails[entity], ref)
      append(chained, ref)
    end
    if entity ~= '' then tails[entity] = ref end
  end
  for entity, ref in pairs(tails) do append(new_tails, entity, ref) end
  call_many('ZREM', K.READY .. sink, chained)
  call_many('HSET', K.FOLLOWERS .. sink, followers)
  call_many('HSET', K.TAILS .. sink, new_tails)
end

call('HINCRBY', K.STORE, 'routes_revision', 1)
for name, sink in pairs(wanted.sink) do
  local job = K.SINK .. name
  local absent_since = tonumber(call('HGET', job, 'removed'))
  if call('SADD', K.NAMES .. 'sink', name) == 1 then
    call('HSET', job, 'state', 'ok')
    absent_since = 0
  end
  if absent_since and absent_since < last_id then missed[name] = {absent_since + 1, last_id} end
  call('HSET', K.ROUTES, name, sink.route)
  if sink.fields.mode == 'push' and call('HGET', job, 'mode') ~= 'push' then chain_queue(name) end
  set_fields(job, sink.fields)
  call('HDEL', job, 'removed')
  if (args.starting or absent_since) and number_at(job, 'backlog') > 0 then retry_sink_now(name) end
end

for name, fingerprint in pairs(wanted.source) do
  local job = K.SOURCE .. name
  enrol_source(name)
  local back = call('HDEL', job, 'removed') == 1
  if back then call('HDEL', job, 'vault_scope') end
  local changed = call('HGET', job, 'fingerprint') ~= fingerprint
  if changed then call('HSET', job, 'fingerprint', fingerprint) end
  -- Fingerprints leave secrets out, so any start may bring a corrected password.
  if back or changed or (args.starting and number_at(job, 'failures') > 0) then
    make_due('source', name, now)
  end
end
return {missed = missed}
