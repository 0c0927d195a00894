-- Stored events and the room that they take.

-- An event_id stays known for the rest of this period and all of the next.
local KNOWN_PERIOD = 30 * 24 * 3600 * 1000
local known_period = math.floor(now / KNOWN_PERIOD)

local function known_key(source, periods_ahead)
  return K.KNOWN .. (known_period + periods_ahead) .. ':' .. source
end

local function log_entry(id)
  local entry = call('XRANGE', K.LOG, id, id)[1]
  return entry and {time = tonumber(entry[2][2]), size = tonumber(entry[2][4])}
end

-- Drop the oldest history while the store is over its limit or the events are past retention.
local function trim_history(most, limit)
  local excess = number_at(K.STORE, 'stored_bytes') - (limit or number_at(K.STORE, 'max_backlog'))
  local retention = tonumber(call('HGET', K.STORE, 'retention_ms')) or math.huge
  for trimmed = 0, most - 1 do
    local id = call('ZRANGE', K.HISTORY, 0, 0)[1]
    local entry = id and log_entry(id)
    if not entry or (excess <= 0 and now - entry.time < retention) then return trimmed end
    call('ZREM', K.HISTORY, id)
    call('XDEL', K.LOG, id)
    call('HDEL', K.EVENTS, id)
    count(K.STORE, 'stored_bytes', -entry.size)
    excess = excess - entry.size
  end
  return most
end

-- The sink, if any, whose queue leaves no room for `bytes` more for `sinks`.
local function full_sink(sinks, bytes)
  local owed, limit = number_at(K.STORE, 'owed_bytes'), number_at(K.STORE, 'max_backlog')
  -- Below half the limit any page passes, or a large one could wait for ever.
  if owed <= limit / 2 or owed + bytes <= limit then return nil end
  local largest = 0
  for _, sink in ipairs(call('SMEMBERS', K.NAMES .. 'sink')) do
    largest = math.max(largest, number_at(K.SINK .. sink, 'bytes'))
  end
  -- The other queues go on, but one that is stuck too gets only a tenth of the limit.
  for _, sink in ipairs(sinks) do
    if number_at(K.SINK .. sink, 'bytes') >= math.min(largest, limit / 10) then return sink end
  end
end
