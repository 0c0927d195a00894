-- Store a page's new events, its cursor and its snapshots, and queue the events for their sinks.
-- Redis cannot roll back, so every check comes before the first write.
-- Args: lease, queue, account, expected_cursor, cursor, routes_revision, flow, fields, progress,
--   routes ({sinks, durable} each), events ([id hash, type, entity, route, receipt] each),
--   snapshots (keys), deleted_snapshots, receipts_done, counted.
-- ARGV: each event's bytes, then each snapshot's.
-- Result: `stored` and `others_wait`; or `refused`: "lease", "cursor", "routes" or "full".

local OVERHEAD = 400 -- Redis's own memory for one queued event, in bytes

local source = args.lease.name
local job = K.SOURCE .. source
local cursor_field = 'cursor:' .. args.account
if not holds(args.lease) then return {refused = 'lease'} end
if (call('HGET', job, cursor_field) or '') ~= args.expected_cursor then
  return {refused = 'cursor'}
end
if number_at(K.STORE, 'routes_revision') ~= args.routes_revision then
  return {refused = 'routes'}
end

local known, known_before = known_key(source, 0), known_key(source, -1)
local last_id = number_at(K.STORE, 'last_id')
local hashes, seen, fresh, sinks, queued, receipts, owed_bytes = {}, {}, {}, {}, {}, {}, 0
for i, fields in ipairs(args.events) do
  local hash, event_type, entity, route, receipt_text = unpack(fields)
  route = args.routes[route]
  local repeated = seen[hash]
    or call('SISMEMBER', known, hash) == 1
    or call('SISMEMBER', known_before, hash) == 1
  seen[hash] = true
  hashes[i] = hash
  local receipt = receipts[receipt_text] or {missing = 0, whole = receipt_text ~= ''}
  receipts[receipt_text] = receipt
  receipt.whole = receipt.whole and route.durable and not repeated
  if not repeated then
    last_id = last_id + 1
    local event = {
      id = last_id, size = #ARGV[i + 1] + OVERHEAD, entity = entity, bytes = ARGV[i + 1],
      type = event_type, queues = #route.sinks, group = receipt,
    }
    append(fresh, event)
    receipt.number = receipt.number or last_id
    receipt.missing = receipt.missing + event.queues
    if event.queues > 0 then owed_bytes = owed_bytes + event.size end
    for _, sink in ipairs(route.sinks) do
      if not queued[sink] then
        queued[sink] = {}
        append(sinks, sink)
      end
      append(queued[sink], event)
    end
  end
end
local full = full_sink(sinks, owed_bytes)
if full then return {refused = 'full', sink = full, room = {sinks = sinks, bytes = owed_bytes}} end

local bodies, owed, history = {}, {}, {}
for _, event in ipairs(fresh) do
  call('XADD', K.LOG, event.id .. '-0', 'time', now, 'size', event.size,
    'source', source, 'type', event.type, 'entity', event.entity)
  append(bodies, event.id, event.bytes)
  if event.queues > 0 then append(owed, event.id, event.queues) else append(history, event.id, event.id) end
  event.receipt = event.group.whole and event.group.number or ''
  count(K.STORE, 'stored_bytes', event.size)
end
call_many('HSET', K.EVENTS, bodies)
call_many('HSET', K.OWED, owed)
call_many('ZADD', K.HISTORY, history)
call('HSET', K.STORE, 'last_id', last_id)
count(K.STORE, 'owed_bytes', owed_bytes)
for text, receipt in pairs(receipts) do
  if receipt.whole then
    call('HSET', K.RECEIPTS, receipt.number, receipt.missing,
      'owner:' .. receipt.number, cjson.encode({source, args.account, text}))
  end
end
for _, sink in ipairs(sinks) do enqueue(sink, args.flow .. ':' .. source, queued[sink], '') end
call_many('SADD', known, hashes)
call('PEXPIREAT', known, (known_period + 2) * KNOWN_PERIOD, 'NX')

local account = args.account .. ':' .. source
local snapshots = {}
for i, key in ipairs(args.snapshots) do append(snapshots, key, ARGV[1 + #args.events + i]) end
call_many('HSET', K.SNAPSHOTS .. account, snapshots)
call_many('HDEL', K.SNAPSHOTS .. account, args.deleted_snapshots)
call_many('SREM', K.ACCEPTED .. account, args.receipts_done)
call('HSET', job, cursor_field, args.cursor)
set_fields(job, args.fields)
if args.counted then count(job, 'events', #fresh) end
if args.progress then call('HSET', K.PROGRESS, source, cjson.encode(args.progress)) end

write_counts()
-- One new event can take the room of many small ones; upkeep trims what is left.
trim_history(#fresh + 5000)
return {stored = #fresh, others_wait = others_wait(args.queue) or call('HEXISTS', job, 'again') == 1}
