-- Leases and wake-ups. A job is a source or a sink: idle, due, waiting for a worker, or leased.

local wakeups = {}

local function lease_key(kind, name)
  return K.LEASE .. kind .. ':' .. name
end

local function holds(lease)
  return call('GET', lease_key(lease.kind, lease.name)) == lease.token
end

-- The due time follows the lease, so that beat finds the work of a dead holder.
local function extend(lease)
  call('SET', lease_key(lease.kind, lease.name), lease.token, 'PX', args.lease_ms)
  call('ZADD', K.DUE .. lease.kind, now + args.lease_ms, lease.name)
end

-- Whether another job waits for the slot of the turn that holds `args.lease`.
local function others_wait(queue)
  local home = queue == 'poll' and args.lease and call('HGET', K.SOURCE .. args.lease.name, 'home')
  if home and has_old_wakeups(K.PASSED .. home) then return true end
  return has_old_wakeups(K.WAITING .. queue)
end

local function stop_waiting(kind, name)
  for _, queue in ipairs(kind == 'sink' and {'deliver'} or {'poll', 'slow'}) do
    call('ZREM', K.WAITING .. queue, name)
  end
end

local function unschedule(kind, name)
  stop_waiting(kind, name)
  call('ZREM', K.DUE .. kind, name)
  if kind == 'source' then
    call('HDEL', K.PAUSED, name)
    call('HDEL', K.PROGRESS, name)
    call('ZREM', K.PASSED .. (call('HGET', K.SOURCE .. name, 'home') or ''), name)
  end
end

local function make_due(kind, name, time)
  call('ZADD', K.DUE .. kind, 'LT', time, name)
end

local function send_wakeup(kind, name)
  if not args.sends_wakeups then return make_due(kind, name, now) end
  local queue = 'deliver'
  if kind == 'source' then queue = call('HGET', K.SOURCE .. name, 'slow') and 'slow' or 'poll' end
  call('ZREM', K.DUE .. kind, name)
  if call('ZADD', K.WAITING .. queue, 'NX', now, name) == 1 then append(wakeups, {queue, name}) end
end

local function job_key(kind, name)
  return (kind == 'sink' and K.SINK or K.SOURCE) .. name
end

-- The job's state stays. `removed` is the last id that a sink could have got.
local function retire(kind, name)
  call('HSETNX', job_key(kind, name), 'removed', number_at(K.STORE, 'last_id'))
  if kind == 'sink' then call('HDEL', K.ROUTES, name) end
  unschedule(kind, name)
end

-- Whether a turn may start now. If not, the wish for one is kept for when it may.
local function may_start(kind, name)
  local job = job_key(kind, name)
  local state, removed, paused, hold_until, passive =
    unpack(call('HMGET', job, 'state', 'removed', 'paused', 'hold_until', 'passive'))
  if not state or removed or paused or passive then return false end
  if call('EXISTS', lease_key(kind, name)) == 1 then
    call('HSET', job, 'again', 1)
    return false
  end
  if (tonumber(hold_until) or 0) > now then
    make_due(kind, name, hold_until)
    return false
  end
  return true
end

local function wake(kind, name)
  if may_start(kind, name) then send_wakeup(kind, name) end
end

-- Unlike a person's request, a notice must not cut short a source's back-off or pause.
local function notify_source(name)
  local state = call('HGET', K.SOURCE .. name, 'state')
  if state == 'ok' or state == 'starting' then wake('source', name) end
end

local function running_nodes()
  local nodes = {}
  for _, node in ipairs(call('ZRANGE', K.NODE_EXPIRY, now, '+inf', 'BYSCORE')) do
    if call('SISMEMBER', K.STOPPED_NODES, node) == 0 then append(nodes, node) end
  end
  return nodes
end

local function retry_sink_now(name)
  set_fields(K.SINK .. name, {probe_now = 1, hold_until = cjson.null})
  wake('sink', name)
end
