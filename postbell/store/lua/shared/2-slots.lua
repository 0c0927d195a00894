-- Limits on the connections to a host, and on logins there. `limits` is {host, connections, logins}.

local LOGIN_PERIOD_MS = 61000 -- A login reaches the server a little after it is counted.

local function host_key(host, part)
  return K.HOST_SLOTS .. host .. ':' .. part
end

local function count_after(key, time)
  call('ZREMRANGEBYSCORE', key, '-inf', time)
  return call('ZCARD', key)
end

-- How many more connections and logins there may be, and how many connections of each use.
-- Listeners leave a quarter to polls, and failing accounts leave half of the rest to the others.
local function host_room(limits)
  local host, most = limits.host, limits.connections or 2 ^ 30
  local listening = count_after(host_key(host, 'listen'), now)
  local room = {
    connections = most - count_after(host_key(host, 'all'), now),
    logins = (limits.logins or 2 ^ 30) - count_after(host_key(host, 'logins'), now - LOGIN_PERIOD_MS),
    listen = most - math.ceil(most / 4) - listening,
    slow = math.max(math.floor((most - listening) / 2), 1) - count_after(host_key(host, 'slow'), now),
  }
  room.poll = math.min(room.connections, room.logins)
  room.slow = math.max(room.slow, 0)
  room.waiting = call('ZCARD', host_key(host, 'line:poll'))
    + math.min(call('ZCARD', host_key(host, 'line:slow')), room.slow)
  return room
end

-- How many connections that are only kept for later should be closed.
local function host_shortage(limits, room)
  local wanted = room.waiting + call('EXISTS', host_key(limits.host, 'listener-waits'))
  return math.max(math.min(wanted, room.logins) - room.connections, 0)
end

-- The waiting sources whose turn it is: those that came first, as far as there is room.
local function admitted(host, room)
  local heads, names = {}, {}
  for use, most in pairs({poll = room.poll, slow = math.min(room.poll, room.slow)}) do
    if most > 0 then
      local line = call('ZRANGE', host_key(host, 'line:' .. use), 0, most - 1, 'WITHSCORES')
      for i = 1, #line, 2 do append(heads, {name = line[i], since = tonumber(line[i + 1])}) end
    end
  end
  table.sort(heads, function(a, b) return a.since < b.since end)
  for i = 1, math.min(#heads, room.poll) do names[i] = heads[i].name end
  return names
end

local function leave_line(host, name)
  call('ZREM', host_key(host, 'line:poll'), name)
  call('ZREM', host_key(host, 'line:slow'), name)
  if call('HGET', K.SOURCE .. name, 'line') == host then call('HDEL', K.SOURCE .. name, 'line') end
end

local function wake_admitted(host, room)
  for _, name in ipairs(admitted(host, room)) do
    if call('EXISTS', lease_key('source', name)) == 0 then
      if may_start('source', name) then send_wakeup('source', name) else leave_line(host, name) end
    end
  end
end

local function hold_slot(slot, lease_ms)
  for _, part in ipairs(slot.use == 'poll' and {'all'} or {'all', slot.use}) do
    call('ZADD', host_key(slot.limits.host, part), now + lease_ms, slot.token)
    call('PEXPIRE', host_key(slot.limits.host, part), lease_ms)
  end
end

local function count_login(host, token, time)
  call('ZADD', host_key(host, 'logins'), time, token)
  call('PEXPIRE', host_key(host, 'logins'), time - now + LOGIN_PERIOD_MS)
end
