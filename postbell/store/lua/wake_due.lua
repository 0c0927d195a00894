-- Send a wake-up to each job that is due. Several callers never get the same job.
-- Args: most (per kind), passes_home (the caller can send to a worker's own queue).
-- Result: `woken`; `next_ms` until the next is due, if any is; `passed`, [source, home] pairs to send;
-- `has_groups`, which spares an idle beat a second call.

-- Logins age and the slots of the dead run out, with nobody there to wake the next in line.
for _, text in ipairs(call('HVALS', K.CROWDED_HOSTS)) do
  local limits = cjson.decode(text)
  local host = limits.host
  wake_admitted(host, host_room(limits))
  local lines = {host_key(host, 'line:poll'), host_key(host, 'line:slow'), host_key(host, 'listener-waits')}
  if call('EXISTS', unpack(lines)) == 0 then call('HDEL', K.CROWDED_HOSTS, host) end
end

local homes = args.passes_home and call('ZRANGE', K.HOMES, now + 1, '+inf', 'BYSCORE') or {}
local passed, any_is_free = {}, false
for _, home in ipairs(#homes > 1 and homes or {}) do
  any_is_free = any_is_free or not has_old_wakeups(K.PASSED .. home)
end

-- Saves the task that would only pass the wake-up on. False if it should go to the shared queue.
local function leave_to_home(name)
  local home, slow = unpack(call('HMGET', K.SOURCE .. name, 'home', 'slow'))
  if not home or slow or not is_alive(home) or not may_start('source', name) then return false end
  if call('ZSCORE', K.WAITING .. 'poll', name) then return false end
  local passed_at = tonumber(call('ZSCORE', K.PASSED .. home, name))
  if passed_at and any_is_free then return false end
  await_home(name, home, passed_at)
  -- A broker that lost its messages leaves every worker looking busy, so none would take over.
  if not passed_at or now - passed_at > 10 * HOME_WAIT_MS then append(passed, {name, home}) end
  return true
end

local woken, next_due = 0, math.huge
for _, kind in ipairs({'sink', 'source'}) do
  local names = call('ZRANGE', K.DUE .. kind, '-inf', now, 'BYSCORE', 'LIMIT', 0, args.most)
  woken = woken + #names
  for _, name in ipairs(names) do
    local lease_left = call('PTTL', lease_key(kind, name))
    if lease_left >= 0 then
      call('ZADD', K.DUE .. kind, now + lease_left + 1, name)
    else
      call('ZREM', K.DUE .. kind, name)
      if kind == 'sink' or #homes < 2 or not leave_to_home(name) then wake(kind, name) end
    end
  end
  local due = tonumber(call('ZRANGE', K.DUE .. kind, 0, 0, 'WITHSCORES')[2])
  next_due = math.min(next_due, due or math.huge)
end
return {
  woken = woken,
  passed = passed,
  next_ms = next_due < math.huge and next_due - now or nil,
  has_groups = call('EXISTS', K.GROUPS_DUE) == 1,
}
