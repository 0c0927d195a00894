-- A sink's queue. It holds refs: "id:rank:size:entity:receipt:mark:type"; some may be empty.
--
-- Only the oldest ref of an entity is ready; the others are chained behind it. So any ready ref
-- may be sent, fail or wait without regard to the rest. In a queue that clients pull, all are ready.
--
-- Ready refs go out by rank. A flow (a source's backfill, its new events, a replay) counts up
-- from the rank being served, so flows take turns and a backfill delays no other event.

local function make_ref(event, rank, mark)
  return string.format('%d:%d:%d:%s:%s:%s:%s',
    event.id, rank, event.size, event.entity, event.receipt, mark, event.type)
end

local function parse_ref(ref)
  local id, rank, size, entity, receipt, event_type =
    string.match(ref, '^(%d+):(%d+):(%d+):(%x*):(%d*):[^:]*:(.*)')
  return {
    id = id, rank = tonumber(rank), size = tonumber(size), entity = entity, receipt = receipt,
    type = event_type,
  }
end

-- Queue events, each {id, size, entity, receipt, type}, which the caller counts as owed.
local function enqueue(sink, flow, events, mark)
  local job = K.SINK .. sink
  local top = number_at(job, 'top_rank')
  local rank = top
  if not call('HGET', job, 'ordered') then
    local serving = tonumber(call('ZRANGE', K.READY .. sink, 0, 0, 'WITHSCORES')[2]) or top
    rank = math.max(serving, number_at(K.FLOWS .. sink, flow))
  end
  local is_chained = call('HGET', job, 'mode') ~= 'pull'
  local entities = {}
  for i, event in ipairs(events) do entities[i] = event.entity end
  local old_tails = is_chained and read_many('HMGET', K.TAILS .. sink, entities)
  local ready, followers, tails, new_tails, types = {}, {}, {}, {}, K.TYPES .. sink
  for i, event in ipairs(events) do
    rank = rank + 1
    local entity = is_chained and event.entity ~= '' and event.entity
    local previous = entity and (tails[entity] or old_tails[i])
    local own_rank = previous and math.max(rank, parse_ref(previous).rank + 1) or rank
    local ref = make_ref(event, own_rank, mark)
    if previous then append(followers, previous, ref) else append(ready, digits(own_rank), ref) end
    if entity then tails[entity] = ref end
    top = math.max(top, own_rank)
    count(job, 'bytes', event.size)
    count(types, event.type, 1)
  end
  for entity, ref in pairs(tails) do append(new_tails, entity, ref) end
  call_many('ZADD', K.READY .. sink, ready)
  call_many('HSET', K.FOLLOWERS .. sink, followers)
  call_many('HSET', K.TAILS .. sink, new_tails)
  call('HSET', K.FLOWS .. sink, flow, rank)
  call('HSET', job, 'top_rank', top)
  count(job, 'backlog', #events)
  wake('sink', sink)
end

-- Take a ref out of whichever set it waits in. False if it is gone already.
local function withdraw(sink, ref)
  return call('ZREM', K.READY .. sink, ref) == 1
    or call('ZREM', K.SUSPECT .. sink, ref) == 1
    or call('ZREM', K.RETRYING .. sink, ref) == 1
end

local function make_ready(sink, ref)
  call('ZADD', K.READY .. sink, parse_ref(ref).rank, ref)
end

local function restore_set_aside(sink)
  for _, key in ipairs({K.SUSPECT .. sink, K.RETRYING .. sink}) do
    for _, ref in ipairs(call('ZRANGE', key, 0, -1)) do make_ready(sink, ref) end
    call('DEL', key)
  end
end

-- A withdrawn ref leaves the backlog, and the next of its entity becomes ready.
local function leave_backlog(sink, ref, event)
  count(K.SINK .. sink, 'backlog', -1)
  count(K.TYPES .. sink, event.type, -1)
  if event.entity == '' then return end
  if call('HGET', K.TAILS .. sink, event.entity) == ref then
    return later('HDEL', K.TAILS .. sink, event.entity)
  end
  local follower = call('HGET', K.FOLLOWERS .. sink, ref)
  if follower then
    later('HDEL', K.FOLLOWERS .. sink, ref)
    make_ready(sink, follower)
  end
end

local function owe(event)
  if call('HINCRBY', K.OWED, event.id, 1) == 1 then
    call('ZREM', K.HISTORY, event.id)
    count(K.STORE, 'owed_bytes', event.size)
  end
end

local function stop_owing(sink, event)
  count(K.SINK .. sink, 'bytes', -event.size)
  if call('HGET', K.OWED, event.id) == '1' then
    later('HDEL', K.OWED, event.id)
    later('ZADD', K.HISTORY, event.id, event.id)
    count(K.STORE, 'owed_bytes', -event.size)
  else
    call('HINCRBY', K.OWED, event.id, -1)
  end
end

local function close_receipt(number)
  if number ~= '' then call('HDEL', K.RECEIPTS, number, 'owner:' .. number) end
end

local function count_for_receipt(number)
  local owner = number ~= '' and call('HGET', K.RECEIPTS, 'owner:' .. number)
  if not owner or call('HINCRBY', K.RECEIPTS, number, -1) > 0 then return end
  close_receipt(number)
  local source, account, receipt = unpack(cjson.decode(owner))
  if call('HEXISTS', K.SOURCE .. source, 'cursor:' .. account) == 1 then
    call('SADD', K.ACCEPTED .. account .. ':' .. source, receipt)
    notify_source(source)
  end
end

-- Record that the receiver has a withdrawn ref's event.
local function accept(sink, ref)
  local event = parse_ref(ref)
  leave_backlog(sink, ref, event)
  stop_owing(sink, event)
  count_for_receipt(event.receipt)
  count(K.SINK .. sink, 'delivered', 1)
end

local function bury(sink, ref, event, failure)
  call('HSET', K.FAILURES .. sink, ref, failure)
  call('ZADD', K.DEAD .. sink, event.id, ref)
  close_receipt(event.receipt)
end

-- Remove a ref that was not delivered, dead or not. Returns its event, unless it was gone.
local function discard(sink, ref)
  local event = parse_ref(ref)
  if withdraw(sink, ref) then
    leave_backlog(sink, ref, event)
  elseif call('ZREM', K.DEAD .. sink, ref) == 0 then
    return nil
  end
  call('HDEL', K.FAILURES .. sink, ref)
  close_receipt(event.receipt)
  event.receipt = ''
  stop_owing(sink, event)
  return event
end

local function expire(sink, ref)
  if discard(sink, ref) then count(K.SINK .. sink, 'expired', 1) end
end

-- Queue stored events again. The mark reaches the receiver in `meta`.
local function requeue(sink, events, mark)
  if #events == 0 then return end
  write_deferred()
  for _, event in ipairs(events) do owe(event) end
  -- The number keeps the refs of two replays of one event apart.
  enqueue(sink, 'again', events, mark .. '.' .. call('HINCRBY', K.STORE, 'requeues', 1))
end
