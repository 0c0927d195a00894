-- Store a page's new events, its cursor and its snapshots, and queue the events for their sinks.
-- Redis cannot roll back, so every check comes before the first write.
-- Args: source, lease (absent: the cursor stays), queue, account, expected_cursor, cursor, routes_revision,
--   flow, fields, progress, routes (Destinations), events ([id hash, type, entity, route, receipt, group]
--   each), snapshots (keys), deleted_snapshots, receipts_done, counted.
-- ARGV: each event's bytes, then each snapshot's.
-- Result: `stored` and `others_wait`; or `refused`: "lease", "cursor", "source", "routes" or "full".

local source = args.source
local job = K.SOURCE .. source
local cursor_field = 'cursor:' .. args.account
if args.lease and not holds(args.lease) then return {refused = 'lease'} end
if args.lease and (call('HGET', job, cursor_field) or '') ~= args.expected_cursor then
  return {refused = 'cursor'}
end
if not args.lease then
  local state, paused, removed = unpack(call('HMGET', job, 'state', 'paused', 'removed'))
  if not state or paused or removed then return {refused = 'source'} end
end
if number_at(K.STORE, 'routes_revision') ~= args.routes_revision then
  return {refused = 'routes'}
end

local events, direct, grouped, receipts, owed_bytes = given_events(), {}, {}, {}, 0
local hashes = mark_new(source, events)
for _, event in ipairs(events) do
  if event.is_new then
    append(event.group and grouped or direct, event)
    if #event.route.sinks + #event.route.dead > 0 then
      event.route.is_used = true
      owed_bytes = owed_bytes + event.size
    end
  end
  if event.receipt_text ~= '' then
    local receipt = receipts[event.receipt_text] or {whole = true}
    receipts[event.receipt_text] = receipt
    receipt.whole = receipt.whole and event.is_new and not event.group
    append(receipt, event)
  end
end
local sinks = {}
for _, route in ipairs(args.routes) do
  if route.is_used then
    for _, sink in ipairs(route.sinks) do append(sinks, sink) end
    for _, dead in ipairs(route.dead) do append(sinks, dead[1]) end
  end
end
local full = full_sink(sinks, owed_bytes)
if full then return {refused = 'full', sink = full, room = {sinks = sinks, bytes = owed_bytes}} end

number_events(direct)
for text, receipt in pairs(receipts) do
  if receipt.whole then
    local number, missing = receipt[1].id, 0
    for _, event in ipairs(receipt) do
      event.receipt, missing = number, missing + #event.route.sinks
    end
    call('HSET', K.RECEIPTS, number, missing,
      'owner:' .. number, cjson.encode({source, args.account, text}))
  end
end
store_events(source, args.flow, direct)
for _, event in ipairs(grouped) do join_group(event) end
remember(source, hashes)

local account = args.account .. ':' .. source
local snapshots = {}
for i, key in ipairs(args.snapshots) do append(snapshots, key, ARGV[1 + #args.events + i]) end
call_many('HSET', K.SNAPSHOTS .. account, snapshots)
call_many('HDEL', K.SNAPSHOTS .. account, args.deleted_snapshots)
call_many('SREM', K.ACCEPTED .. account, args.receipts_done)
if args.lease then call('HSET', job, cursor_field, args.cursor) end
set_fields(job, args.fields)
local stored = #direct + #grouped
if args.counted then count(job, 'events', stored) end
if args.progress then call('HSET', K.PROGRESS, source, cjson.encode(args.progress)) end

write_deferred()
-- One new event can take the room of many small ones; upkeep trims what is left.
trim_history(stored + 5000)
return {stored = stored, others_wait = others_wait(args.queue) or call('HEXISTS', job, 'again') == 1}
