-- Storing new events, and queueing them for their sinks.

local OVERHEAD = 400 -- Redis's own memory for one queued event, in bytes

-- The script's events: each described in `args.events`, with its bytes in ARGV.
local function given_events()
  local events = {}
  for i, fields in ipairs(args.events) do
    local hash, event_type, entity, route, receipt_text, group = unpack(fields)
    events[i] = {
      hash = hash, type = event_type, entity = entity, route = args.routes[route], receipt = '',
      receipt_text = receipt_text, group = group, bytes = ARGV[i + 1], size = #ARGV[i + 1] + OVERHEAD,
    }
  end
  return events
end

-- Sets each event's `is_new`. Returns their id hashes.
local function mark_new(source, events)
  local hashes, seen = {}, {}
  for i, event in ipairs(events) do hashes[i] = event.hash end
  local known = read_many('SMISMEMBER', known_key(source, 0), hashes)
  local known_before = read_many('SMISMEMBER', known_key(source, -1), hashes)
  for i, event in ipairs(events) do
    event.is_new = known[i] + known_before[i] == 0 and not seen[event.hash]
    seen[event.hash] = true
  end
  return hashes
end

local function remember(source, hashes)
  call_many('SADD', known_key(source, 0), hashes)
  call('PEXPIREAT', known_key(source, 0), (known_period + 2) * KNOWN_PERIOD, 'NX')
end

local function number_events(events)
  local last_id = call('HINCRBY', K.STORE, 'last_id', #events)
  for i, event in ipairs(events) do event.id = digits(last_id - #events + i) end
end

local function store_events(source, flow, events)
  local bodies, owed, history, queued, time = {}, {}, {}, {}, digits(now)
  for _, event in ipairs(events) do
    call('XADD', K.LOG, event.id .. '-0', 'time', time, 'size', digits(event.size),
      'source', source, 'type', event.type, 'entity', event.entity)
    append(bodies, event.id, event.bytes)
    count(K.STORE, 'stored_bytes', event.size)
    local queues = #event.route.sinks + #event.route.dead
    if queues > 0 then
      append(owed, event.id, digits(queues))
      count(K.STORE, 'owed_bytes', event.size)
    else
      append(history, event.id, event.id)
    end
    for _, sink in ipairs(event.route.sinks) do
      queued[sink] = queued[sink] or {}
      append(queued[sink], event)
    end
    for _, dead in ipairs(event.route.dead) do
      local sink, failure = unpack(dead)
      bury(sink, make_ref(event, 0, ''), event, failure)
      count(K.SINK .. sink, 'bytes', event.size)
    end
  end
  call_many('HSET', K.EVENTS, bodies)
  call_many('HSET', K.OWED, owed)
  call_many('ZADD', K.HISTORY, history)
  for sink, its_events in pairs(queued) do enqueue(sink, flow .. ':' .. source, its_events, '') end
end

-- The members of a coalescing group count as owed.
local function count_member(size)
  count(K.STORE, 'stored_bytes', size)
  count(K.STORE, 'owed_bytes', size)
end

-- A group's record is its rule, when it `opened`, and a `serial` that no other group has had.
local function schedule_group(name, group)
  call('HSET', K.GROUPS, name, cjson.encode(group))
  local due = group.opened + group.window_ms
  if group.strategy == 'debounce' then
    due = math.min(now + group.window_ms, group.opened + group.max_wait_ms)
  end
  call('ZADD', K.GROUPS_DUE, due, name)
end

local function open_group(rule)
  rule.opened, rule.serial = now, call('HINCRBY', K.STORE, 'groups', 1)
  return rule
end

local function join_group(event)
  local name, rule = unpack(event.group)
  local group = call('HGET', K.GROUPS, name)
  schedule_group(name, group and cjson.decode(group) or open_group(rule))
  call('RPUSH', K.MEMBERS .. name, event.bytes)
  count_member(event.size)
end
