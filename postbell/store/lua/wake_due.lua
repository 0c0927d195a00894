-- Send a wake-up to each job that is due. Several callers never get the same job.
-- Args: most (per kind).  Result: `woken`, and `next_ms` until the next is due, if any is.

-- Logins age and the slots of the dead run out, with nobody there to wake the next in line.
for _, text in ipairs(call('HVALS', crowded_hosts())) do
  local limits = cjson.decode(text)
  local host = limits.host
  wake_admitted(host, host_room(limits))
  local lines = {host_key(host, 'line:poll'), host_key(host, 'line:slow'), host_key(host, 'listener-waits')}
  if call('EXISTS', unpack(lines)) == 0 then call('HDEL', crowded_hosts(), host) end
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
      wake(kind, name)
    end
  end
  local due = tonumber(call('ZRANGE', K.DUE .. kind, 0, 0, 'WITHSCORES')[2])
  next_due = math.min(next_due, due or math.huge)
end
return {woken = woken, next_ms = next_due < math.huge and next_due - now or nil}
